"""Become the API's user, who owns the blobs, but in the group of the Docker socket, whose number differs by host."""

import os
import sys
from pathlib import Path

USER = 10001
SOCKET = Path("/var/run/docker.sock")

if os.getuid() == 0:
    os.setgroups([SOCKET.stat().st_gid] if SOCKET.exists() else [])
    os.setgid(USER)
    os.setuid(USER)
os.execvp(sys.argv[1], sys.argv[1:])

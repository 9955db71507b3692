"""Connecting to a farm: the one at TFFARM_URL, or else an embedded one that runs for the length of the block."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tffarm.client.http import Client
from tffarm.errors import UnavailableError


@contextmanager
def connect() -> Iterator[Client]:
    url = os.environ.get("TFFARM_URL")
    if url:
        with Client(url, os.environ.get("TFFARM_TOKEN")) as client:
            yield client
        return
    token = secrets.token_urlsafe()
    # The farm exits when its standard input closes, so it never outlives this process. It runs in its own session so
    # that it survives a Ctrl-C, and can then be told to cancel the build.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "tffarm", "serve", "--port", "0", "--embedded"],
        env=os.environ | {"TFFARM_ADMIN_TOKEN": token},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as farm:
        assert farm.stdout
        url = farm.stdout.readline().strip()
        if not url:
            raise UnavailableError("TFFARM_URL names no farm, and one could not be started here.")
        with Client(url, token) as client:
            yield client

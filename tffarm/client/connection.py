"""Finding a farm: the one that TFFARM_URL names, or one started for as long as it is needed."""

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
    if url := os.environ.get("TFFARM_URL"):
        with Client(url, os.environ.get("TFFARM_TOKEN")) as client:
            yield client
        return
    token = secrets.token_urlsafe()
    # The farm ends when its standard input closes, however this process does. In a session of its own, it is still
    # there to be told to cancel after a Ctrl-C.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "tffarm", "serve", "--port", "0", "--embedded"],
        env=os.environ | {"TFFARM_ADMIN_TOKEN": token},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as farm:
        assert farm.stdout
        if not (url := farm.stdout.readline().strip()):
            raise UnavailableError("TFFARM_URL names no farm, and one could not be started here.")
        with Client(url, token) as client:
            yield client

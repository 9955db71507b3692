"""Connects a command that builds nothing to its farm: a remote one over HTTP, or the local one through its data."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from tffarm.cli.services import local_admin
from tffarm.client.connection import connect
from tffarm.client.embedded import running_farm
from tffarm.client.http import Client


def is_remote(data_dir: Path | None) -> bool:
    return bool(os.environ.get("TFFARM_URL")) and data_dir is None


def as_admin(data_dir: Path | None, *, may_create: bool = False) -> AbstractContextManager[Client]:
    """Return a client for the farm at TFFARM_URL, or else for the local farm, which need not be running."""
    return connect() if is_remote(data_dir) else local_admin(data_dir, may_create=may_create)


@contextmanager
def connect_without_worker() -> Iterator[Client]:
    """Like `connect`, but neither start the embedded farm nor replace it."""
    with (
        connect() if is_remote(None) else running_farm() as running,
        nullcontext(running) if running else local_admin(None, may_create=True) as client,
    ):
        yield client

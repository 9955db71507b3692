"""Which farm an operator's command is for."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from tffarm.cli.services import local_admin
from tffarm.client.connection import connect
from tffarm.client.http import Client


def is_remote(data_dir: Path | None) -> bool:
    return bool(os.environ.get("TFFARM_URL")) and data_dir is None


def as_admin(data_dir: Path | None, *, may_create: bool = False) -> AbstractContextManager[Client]:
    """The farm that TFFARM_URL names, or else the one whose data the settings lead to, running or not."""
    return connect() if is_remote(data_dir) else local_admin(data_dir, may_create=may_create)

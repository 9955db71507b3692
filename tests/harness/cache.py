"""Where the tests keep what they download. It is apart from the user's own tools folder, data and records."""

import os
import shutil
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_cache_path

from tffarm.disk.tools import Tools

CACHE = Tools(user_cache_path("tffarm-tests"))

# The folders of the tools folder that hold nothing but downloads, each under its digest.
_DOWNLOADS = ("conda", "packages", "tensorflow", "tests")


@contextmanager
def own_folders():
    """Give a run a tools folder with nothing in it that an earlier run made or learned. A second run waits."""
    tools = Tools(CACHE.root / "tools")
    tools.path("").mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE.root / "tools.lock"), TemporaryDirectory() as home:
        for folder in tools.path("").iterdir():
            if folder.name not in _DOWNLOADS:
                shutil.rmtree(folder)
        os.environ.update(
            TFFARM_TOOLS_DIR=str(tools.root), XDG_DATA_HOME=f"{home}/data", XDG_STATE_HOME=f"{home}/state"
        )
        yield

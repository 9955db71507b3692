"""libtensorflow, installed as a user would."""

import shutil
from contextlib import contextmanager


@contextmanager
def moved_prefix(farm, version, folder):
    """Yield a prefix that was installed in one place and then moved to another."""
    run = farm.run("get", "--tensorflow", version, "--prefix", folder / "installed")
    assert run.returncode == 0, run.stderr
    yield (folder / "installed").rename(folder / "moved")
    shutil.rmtree(folder)

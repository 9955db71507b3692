import pytest

from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned
from tffarm.tools import Tools


@pytest.fixture(scope="session")
def toolchain():
    """The prefix of the farm's own clang-18, ld.lld and ld64.lld."""
    settings = Settings()
    return install_packages(pinned("cpu/clang"), settings.conda_channel, Tools(settings.tools_dir), print)

import pytest

from tests.cache import own_folders
from tests.farms import serve
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned

pytest_plugins = ["tests.trust.fixtures"]


@pytest.fixture(scope="session", autouse=True)
def isolated():
    with own_folders():
        yield


@pytest.fixture(scope="session")
def toolchain():
    """The prefix of the farm's own clang-18, ld.lld and ld64.lld."""
    settings = Settings()
    return install_packages(pinned("cpu/clang"), settings.conda_channel, Tools(settings.tools_dir), print)


@pytest.fixture(scope="session")
def farm(tmp_path_factory):
    """One `tffarm serve`, in the machine's default sandbox, for every test that needs no settings of its own."""
    with serve(tmp_path_factory.mktemp("farm")) as running:
        yield running

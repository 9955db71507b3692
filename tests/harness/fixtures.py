"""Fixtures that several tiers share."""

import pytest

from tests.harness.cache import own_folders
from tests.harness.farms import serve
from tests.harness.servers import ObjectStore, Redis, postgresql
from tests.harness.web import web_server
from tffarm.disk.tools import Tools
from tffarm.farm.instance import open_farm
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned


@pytest.fixture(scope="session")
def postgres():
    with postgresql() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server.ready()


@pytest.fixture(scope="session")
def object_store(tmp_path_factory):
    with ObjectStore(tmp_path_factory.mktemp("s3")) as server:
        yield server.ready()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/tffarm.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def state(database_url, tmp_path):
    """A farm's database and store, with no service running."""
    farm = open_farm(Settings.model_construct(data_dir=tmp_path, database_url=database_url))
    yield farm
    farm.database.kw["bind"].dispose()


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


@pytest.fixture(scope="module")
def web():
    with web_server() as server:
        yield server


@pytest.fixture(scope="session")
def isolated():
    with own_folders():
        yield

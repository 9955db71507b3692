"""Fixtures that the folders builds, storage and trust share."""

import pytest

from tests.trust.servers import ObjectStore, Redis, postgresql
from tffarm.farm.instance import open_farm
from tffarm.settings import Settings

__all__ = ["database_url", "object_store", "postgres", "redis_server", "state"]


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

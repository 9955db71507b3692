import pytest

from tests.harness.farms import serve
from tests.harness.pythons import Environment


@pytest.fixture
def environment(tmp_path):
    return lambda python, name="environment": Environment(tmp_path / name, python)


@pytest.fixture(scope="module")
def online(web, tmp_path_factory):
    """A farm whose workspaces may download from `web`."""
    with serve(tmp_path_factory.mktemp("online"), bazel_download_hosts=f'["{web.host}"]') as farm:
        yield farm

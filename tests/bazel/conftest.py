import pytest

from tests.bazel.web import web_server


@pytest.fixture(scope="module")
def web():
    with web_server() as server:
        yield server

import pytest


@pytest.fixture(scope="session", autouse=True)
def always_isolated(isolated):
    """Every test of this tier runs with folders of its own."""

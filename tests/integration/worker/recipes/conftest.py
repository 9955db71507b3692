import pytest

from tests.harness.pythons import Environment


@pytest.fixture
def environment(tmp_path):
    return lambda python, name="environment": Environment(tmp_path / name, python)

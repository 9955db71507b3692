import pytest

import tffarm


@pytest.mark.parametrize("name", ["Client", "FarmError", "OpBuildError", "load_op"])
def test_each_documented_name_is_loaded_on_first_use(name):
    assert getattr(tffarm, name).__name__ == name

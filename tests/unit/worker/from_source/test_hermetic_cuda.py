import pytest

from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.from_source.hermetic_cuda import choose

KEYS = ["8.9.4.25", "8.9.6", "8.9.7.29", "9.1.1", "9.9.0", "9.10.2", "11.8", "12.1.1", "nightly"]


@pytest.mark.parametrize(
    ("wanted", "key"),
    [
        ("8.9", "8.9.7.29"),
        ("8.9.4", "8.9.4.25"),
        ("9", "9.10.2"),
        ("9.1", "9.1.1"),
        ("11.8.0", "11.8"),
        ("12.1", "12.1.1"),
    ],
)
def test_a_version_gets_the_newest_key_that_starts_with_its_numbers(wanted, key):
    assert choose("CUDA", wanted, KEYS) == key


@pytest.mark.parametrize("wanted", ["12.1.0", "12.10", "1", "11.8.1"])
def test_any_other_version_is_refused_with_the_table(wanted):
    with pytest.raises(BuildFailedError, match=rf"cannot download CUDA {wanted}\. Its table has 8\.9\.4\.25, "):
        choose("CUDA", wanted, KEYS)

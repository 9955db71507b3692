import pytest

from tffarm.linkcheck.tables.tensorflow import cxx_standard


@pytest.mark.parametrize(
    ("version", "standard"),
    [("0.12.1", 11), ("1.15.5", 11), ("2.0.0", 14), ("2.9.3", 14), ("2.10.0rc1", 17), ("2.22.0", 17)],
)
def test_a_release_has_the_standard_of_the_last_row_that_it_reaches(version, standard):
    assert cxx_standard(version) == standard

"""A nightly is named by its version, its date or its series, or as the newest."""

import pytest

from tests.harness.indexes import filename, serving, wheel
from tffarm.errors import InvalidInputError
from tffarm.platforms import Platform

LINUX = Platform.LINUX_X86_64
JULY, AUGUST, LATER = "2.20.0.dev20250715", "2.21.0.dev20250801", "2.21.0.dev20250803"


@pytest.fixture
def server():
    names = [filename(version, distribution="tf_nightly") for version in (JULY, AUGUST, LATER)]
    files = {name: wheel(name, cuda=True) for name in (*names, filename("2.20.0"))}
    with serving(files=files | {filename(AUGUST, distribution="tf_nightly_cpu"): wheel("cpu")}) as server:
        yield server


@pytest.fixture
def find(server, tmp_path):
    def find(version, **options):
        origin = server.releases(tmp_path)[0].find(version, LINUX, **options).origin
        return origin.distribution, origin.version

    return find


@pytest.mark.parametrize("text", [AUGUST, "2.21.0-dev20250801", "2025-08-01", "20250801", "dev20250801"])
def test_a_date_or_a_version_gives_the_smallest_nightly_that_will_do(find, text):
    assert find(text) == ("tf-nightly-cpu", AUGUST)
    assert find(text, cuda=True) == find(text, distribution="tf_nightly") == ("tf-nightly", AUGUST)


def test_the_newest_is_that_of_the_distribution_or_series_that_is_named(find):
    assert find("nightly") == find("2.21", distribution="tf-nightly") == ("tf-nightly", LATER)
    assert find("nightly", distribution="tf-nightly-cpu") == ("tf-nightly-cpu", AUGUST)
    assert find("2.20", distribution="tf-nightly") == ("tf-nightly", JULY)


def test_a_release_is_never_answered_with_a_nightly(find):
    assert find("2.20") == ("tensorflow", "2.20.0")
    with pytest.raises(InvalidInputError, match=r"TensorFlow 2\.21 has no wheel"):
        find("2.21")


@pytest.mark.parametrize(
    ("text", "distribution", "message"),
    [
        ("2025-08-02", None, f"The nearest: {AUGUST}, {LATER}"),
        ("2.20.0.dev20240101", None, f"The nearest: {JULY}. Old nightlies are deleted"),
        ("2025-02-30", None, "is no date"),
        ("2.19.1", "tf-nightly", f"Write `nightly` for the newest, which is {LATER}"),
        ("nightly", "tensorflow", "is a nightly, and tensorflow has none"),
        ("nightly", "tf-nightly-gpu", "has no tf-nightly-gpu for linux-x86_64"),
    ],
)
def test_a_refusal_says_what_can_be_had(find, text, distribution, message):
    with pytest.raises(InvalidInputError, match=message):
        find(text, distribution=distribution)


def test_a_nightly_that_the_index_has_deleted_still_names_its_builds(server, find):
    assert find(JULY) == ("tf-nightly", JULY)

    del server.files[filename(JULY, distribution="tf_nightly")]

    assert find(JULY) == ("tf-nightly", JULY)

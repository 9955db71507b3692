import subprocess
import sys

import pytest

import tffarm
from tests.farms import EXAMPLES
from tffarm.errors import InvalidInputError, NotFoundError, UnavailableError


@pytest.fixture(scope="module")
def client(farm):
    with tffarm.Client(farm.url) as opened:
        yield opened


@pytest.fixture(scope="module")
def build(client):
    return client.build({"tensorflow": "2.19.1"}, EXAMPLES / "running_max")


def test_importing_the_package_loads_none_of_its_parts():
    program = "import sys, tffarm; print([name for name in sys.modules if name.startswith(('tffarm.', 'pydantic'))])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_build_can_be_found_read_downloaded_and_checked(client, build, tmp_path):
    assert build.id in [one.id for one in client.builds(kind="op", tensorflow="2.19", limit=500).builds]
    assert client.dry_run({"tensorflow": "2.19.1"}, EXAMPLES / "running_max").build.id == build.id
    assert "".join(client.log(build.id)).endswith("Succeeded.\n")
    library = client.download(build.artifacts[0], tmp_path)
    (fitting,) = client.check(library, tensorflow="2.19.1", distribution="tensorflow-cpu")
    (alone,) = client.check(library)
    assert (fitting.verdict, alone.verdict) == ("pass", "fail")


def test_a_download_with_another_digest_leaves_no_file(client, build, tmp_path):
    with pytest.raises(UnavailableError, match="damaged"):
        client.download(build.artifacts[0].model_copy(update={"sha256": "0" * 64}), tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_error_is_explained(client):
    (finding,) = client.explain("NotFoundError: op.so: undefined symbol: _ZTIN10tensorflow8OpKernelE")
    assert "tensorflow_framework" in finding.message + finding.fix


def test_refusals_are_errors_of_their_kind(client, tmp_path):
    with pytest.raises(NotFoundError, match="no build"):
        client.get("a b?")
    with pytest.raises(InvalidInputError, match="`tensorflow` is required"):
        client.submit({"cuda": "auto"})
    with pytest.raises(InvalidInputError, match="Cannot read"):
        client.check(tmp_path / "absent.so")

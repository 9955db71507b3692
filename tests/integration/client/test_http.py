import subprocess
import sys

import pytest

import tffarm
from tests.harness.farms import EXAMPLES, serve
from tffarm.errors import AccessError, GoneError, InvalidInputError, NotFoundError, UnavailableError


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


def test_an_admin_keeps_tokens_and_the_store(tmp_path):
    with serve(tmp_path / "data", admin_token="a-long-secret", token="a-long-secret") as own:
        admin = own.client.admin
        with tffarm.Client(own.url, admin.create_token("c i").secret) as builder:
            build = builder.build({"tensorflow": "2.19.1"}, EXAMPLES / "running_max")
            (wheel,) = builder.wheels([build])
            with pytest.raises(AccessError, match="needs admin"):
                builder.admin.tokens()
        assert admin.revoke_token("c i").revoked_at
        assert [token.name for token in admin.tokens()] == ["c i"]
        assert [blob for part in admin.verify() for blob in part.lost] == []

        assert admin.pin(wheel.id).pinned
        assert admin.gc(max_size=0).evicted == [build.id]
        with pytest.raises(GoneError):
            own.client.wheels([build])
        assert "were evicted" in own.http.get(f"/builds/{build.id}").text
        assert own.http.get("/simple/running-max/").status_code == 200
        assert not admin.unpin(wheel.id).pinned
        assert admin.gc(max_size=0).evicted == [wheel.id]
        assert own.http.get("/simple/running-max/").status_code == 404


def test_a_build_and_its_id_stand_for_each_other(client, build):
    assert client.wait(build.id).id == client.get(build).id == client.cancel(build).id == build.id


def test_a_gpu_may_be_named_and_cuda_may_be_cpu(client):
    def target(**fields):
        return client.dry_run({"tensorflow": "2.19.1", **fields}, EXAMPLES / "running_max").target

    assert target(cuda="12.4", gpu_architectures=["H100", "7.5", "sm_90a"]).gpu_architectures == [
        "sm_75",
        "sm_90",
        "sm_90a",
    ]
    assert target(cuda="cpu") == target()

import pytest

from tests.harness.catalogs import MemoryCatalog, finished_build, plan_of
from tests.harness.uploads import stored_upload
from tffarm.errors import InvalidInputError
from tffarm.farm.planning.planner import plan_build, read_plan
from tffarm.farm.planning.wheel import plan_wheels
from tffarm.model.request import parse_request
from tffarm.model.wheel_request import WheelRequest

OP = {"op.cc": "int f;"}
PACKAGE = OP | {"pyproject.toml": '[project]\nname = "mine"\nversion = "1"\n'}
UPLOAD = stored_upload()


def against(upload=UPLOAD, files=OP, **fields):
    return plan_of(files, MemoryCatalog(uploads=[upload]), against_upload=upload.id, **fields)


def test_the_upload_gives_the_version_and_the_platform():
    upload = stored_upload(platform="linux-aarch64")
    request = parse_request({"kind": "warm", "against_upload": upload.id})
    plan = plan_build(MemoryCatalog(uploads=[upload]), request, None).plan
    target = plan.target
    assert (target.tensorflow, target.platform, target.distribution) == ("2.19.1+acme", "linux-aarch64", "upload")
    assert target.upload == upload.id
    assert read_plan(plan.model_dump(mode="json")) == plan


def test_every_spelling_of_its_version_is_one_build():
    spellings = ("2.19", "v2.19.1", "2.19.1+acme")
    assert len({against(tensorflow=one, platform="linux-x86_64", python="3.11").key for one in spellings}) == 1


def test_an_upload_in_the_request_overrules_the_targets_of_the_project_file():
    project_file = b'tensorflow = ["2.15", "2.17"]\nplatform = "macos-arm64"\npython = "3.9"\ncompiler = "gcc"'
    request = parse_request({"against_upload": UPLOAD.id}, project_file)
    assert request.record == {"against_upload": UPLOAD.id, "compiler": "gcc"}


@pytest.mark.parametrize(
    "fields",
    [
        {"tensorflow": "2.19.0"},
        {"tensorflow": "2.19.1+other"},
        {"tensorflow": "2.1"},
        {"tensorflow": "latest"},
        {"platform": "macos-arm64"},
        {"python": "3.10"},
        {"cuda": "auto"},
        {"distribution": "tensorflow"},
        {"against_build": "b1"},
    ],
)
def test_a_field_that_disagrees_with_the_upload_is_refused(fields):
    with pytest.raises(InvalidInputError, match=rf"names acme-tensorflow 2.19.1\+acme .* Leave out `{min(fields)}`"):
        against(**fields)


@pytest.mark.parametrize(("given", "cause"), [("0" * 64, "There is no uploaded"), (UPLOAD.id[:12], "the whole id")])
def test_an_id_that_names_no_upload_is_refused(given, cause):
    with pytest.raises(InvalidInputError, match=f"`against_upload`: .*{cause}"):
        plan_of(OP, MemoryCatalog(uploads=[UPLOAD]), against_upload=given)


def test_an_upload_shares_no_key_or_folder_with_what_it_claims_to_be():
    official = plan_of(OP)
    claim = stored_upload(name="one", version="2.19.1").model_copy(update={"id": official.tensorflow.sha256})
    twin = claim.model_copy(update={"id": claim.id[:-1] + "0"})
    plans = [official, against(claim), against(twin)]
    assert len({plan.key for plan in plans}) == len({plan.tensorflow.label for plan in plans}) == 3
    wheels = [against(one, command="make").job.environment.wheels[0] for one in (claim, twin)]
    assert [wheel.label for wheel in wheels] == [f"upload-{claim.id}", f"upload-{twin.id}"]


def test_a_key_outlasts_the_archive_that_holds_the_upload():
    assert against().key == against(UPLOAD.model_copy(update={"sha256": "0" * 64})).key


def test_cuda_is_the_uploads_own():
    target = against(stored_upload(cuda={"version": "12.2", "architectures": ["sm_89"]}), cuda="auto").target
    assert (target.cuda, target.gpu_architectures) == ("12.2", ["sm_89"])


def test_tests_and_a_package_run_in_the_uploads_own_python():
    plan = against(files=PACKAGE, wheel=True, test_command="pytest")
    assert (plan.test.spec.python, plan.test.spec.declared) == ("3.11", ("six",))
    assert plan.test.spec.tensorflow.sha256 == plan.job.backend_spec.tensorflow.sha256 == UPLOAD.id
    assert plan.job.distribution == "acme-tensorflow"


@pytest.mark.parametrize("fields", [{"command": "make"}, {"test_command": "pytest"}, {"wheel": True}])
def test_what_needs_python_is_refused_for_headers_and_libraries_alone(fields):
    with pytest.raises(InvalidInputError, match="has no package for Python"):
        against(stored_upload(python=None), PACKAGE, **fields)


@pytest.mark.parametrize(
    ("files", "fields", "cause"),
    [
        (None, {}, "`against_upload` does not apply to a build of kind libtensorflow"),
        (None, {"from_source": {}}, "`against_upload` does not apply"),
        (OP, {"wheel": True}, "index, which serves none for an uploaded TensorFlow"),
    ],
)
def test_what_would_be_served_as_an_official_release_is_refused(files, fields, cause):
    with pytest.raises(InvalidInputError, match=cause):
        against(files=files, **fields)


@pytest.mark.parametrize("kind", ["op", "package"])
def test_the_index_takes_no_build_against_an_upload(kind):
    build = finished_build(kind=kind, target={"distribution": "upload", "upload": UPLOAD.id})
    with pytest.raises(InvalidInputError, match="is for an uploaded TensorFlow"):
        plan_wheels(MemoryCatalog(builds=[build]), WheelRequest(builds=[build.id]))

import base64
import csv
import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library
from email import message_from_bytes
from functools import partial
from zipfile import ZipFile

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from tests.harness.farms import EXAMPLES, serve
from tests.harness.pythons import conda_python, tensorflow_python
from tffarm.errors import InvalidInputError, NotFoundError

OP = EXAMPLES / "running_max"
REQUEST = {"tensorflow": "2.19.1"}
COMPUTE = """
import importlib.util, tensorflow as tf, {0} as ops
assert not importlib.util.find_spec("tffarm")
result = ops.running_max([1, 3, 2])
print((result.numpy() if hasattr(result, "numpy") else tf.Session().run(result)).tolist(), ops.__all__)
"""
COMPUTED = "[1, 3, 3] ['RunningMax', 'running_max']\n"


@pytest.fixture(scope="module")
def op(farm):
    return farm.client.build(REQUEST, OP)


@pytest.fixture(scope="module")
def other_op(farm):
    source = '#include "tensorflow/core/framework/op.h"\nREGISTER_OP("Other");\n'
    return farm.client.build({**REQUEST, "sources": {"files": {"other.cc": source}}})


def metadata(path, file):
    with ZipFile(path) as wheel:
        return message_from_bytes(wheel.read(next(name for name in wheel.namelist() if name.endswith(file))))


def test_the_command_writes_only_a_wheel_with_right_tags_requirement_and_record(farm, tmp_path):
    run = farm.run("build", OP, "--tensorflow", "2.19.1", "--wheel", "-o", tmp_path)
    assert run.returncode == 0, run.stderr
    (path,) = tmp_path.iterdir()
    assert f"Wrote {path}" in run.stdout
    name, version, _, tags = parse_wheel_filename(path.name)
    assert (name, str(version)) == ("running-max", "0.0.1")
    assert tags <= set(sys_tags())
    assert all(tag.platform.startswith("manylinux") for tag in tags)
    assert set(metadata(path, "/WHEEL").get_all("Tag")) == set(map(str, tags))
    assert metadata(path, "/METADATA").get_all("Requires-Dist") == ["tensorflow==2.19.1"]
    with ZipFile(path) as wheel:
        *rows, itself = csv.reader(wheel.read("running_max-0.0.1.dist-info/RECORD").decode().splitlines())
        assert [row[0] for row in [*rows, itself]] == wheel.namelist()
        for member, digest, size in rows:
            content = wheel.read(member)
            assert base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=") == hashlib.sha256(content).digest()
            assert int(size) == len(content)


def test_pip_installs_from_the_index_and_the_op_computes_without_tffarm(farm, op, environment):
    farm.client.wheels([op], name="From.The_Index", distribution="tensorflow-cpu")
    clean = environment(tensorflow_python("2.19.1"))
    installed = clean.install("--index-url", f"{farm.url}/simple/", "from-the-index")
    assert installed.returncode == 0, installed.stderr
    run = clean.run(COMPUTE.format("from_the_index"))
    assert run.stdout == COMPUTED, run.stderr
    assert '<a href="from-the-index/">' in farm.http.get("/simple/").text


def test_a_wheel_can_be_imported_again_but_not_beside_another_with_its_op(farm, op, environment):
    clean = environment(tensorflow_python("2.19.1"))
    for name in ("one", "two"):
        farm.client.wheels([op], name=name)
    assert clean.install("--no-deps", "--index-url", f"{farm.url}/simple/", "one", "two").returncode == 0

    run = clean.run("import importlib, one; print(importlib.reload(one).running_max([2, 1]).numpy()); import two")

    assert run.stdout == "[2 2]\n"
    assert "ImportError: This process already has another build of RunningMax" in run.stderr


@pytest.mark.slow
def test_a_wheel_refuses_conda_forges_tensorflow(farm, op, environment):
    farm.client.wheels([op], name="for-pip")
    conda = environment(conda_python())
    assert conda.install("--no-deps", "--index-url", f"{farm.url}/simple/", "for-pip").returncode == 0

    error = conda.run("import for_pip").stderr.splitlines()[-1]

    assert error.startswith("ImportError: for_pip was built for TensorFlow 2.19.1. ")
    assert "protobuf is libprotobuf.so." in error


@pytest.mark.slow
def test_a_wheel_for_1_14_computes_on_python_3_6_and_refuses_3_7(farm, tmp_path, environment):
    (packed,) = farm.client.wheels([farm.client.build({"tensorflow": "1.14.0"}, OP)], name="narrow")
    wheel = farm.client.download(packed.artifacts[0], tmp_path)
    assert metadata(wheel, "/METADATA")["Requires-Python"] == ">=3.6,<3.7"
    runs = []
    for number, name in enumerate(["1.14.0", "1.14.0 on 3.7"]):
        clean = environment(tensorflow_python(name), str(number))
        with ZipFile(wheel) as archive:
            archive.extractall(next(clean.python.parent.parent.glob("lib/*/site-packages")))
        runs.append(clean.run(COMPUTE.format("narrow")))

    assert runs[0].stdout == COMPUTED, runs[0].stderr
    assert "1.14.0 on Python 3.3, 3.4, 3.5, 3.6. " in runs[1].stderr


def test_a_version_rises_only_when_the_libraries_change(farm, op, other_op):
    wheels = [farm.client.wheels([build], name="rising")[0] for build in (op, op, other_op, op)]
    assert [wheel.artifacts[0].name.split("-")[1] for wheel in wheels] == ["0.0.1", "0.0.1", "0.0.2", "0.0.3"]
    assert [wheel.cached for wheel in wheels] == [False, True, False, False]
    assert farm.http.get("/simple/rising/").text.count("#sha256=") == 3


def test_requests_at_once_for_different_libraries_get_different_versions(farm, op, other_op):
    for name in (f"racing-{number}" for number in range(3)):
        with ThreadPoolExecutor(2) as pool:
            wheels = pool.map(partial(farm.client.wheels, name=name), [[op], [other_op]])

        assert {wheel.artifacts[0].name.split("-")[1] for (wheel,) in wheels} == {"0.0.1", "0.0.2"}


def test_a_published_version_is_never_replaced(farm, op, other_op):
    (first,) = farm.client.wheels([op], name="steady", version="1.0+local")
    with pytest.raises(InvalidInputError, match="already exists with other contents"):
        farm.client.wheels([other_op], name="steady", version="1.0.0+local")
    listing = farm.http.get("/simple/steady/").text
    file, _, digest = listing.split('"')[1].partition("#sha256=")
    assert hashlib.sha256(farm.http.get(f"/simple/steady/{file}").content).hexdigest() == digest
    assert digest == first.artifacts[0].sha256


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "../up"}, "cannot name a wheel"),
        ({"name": "café"}, "cannot name a wheel"),
        ({"name": "TensorFlow"}, "already means something else"),
        ({"name": "json"}, "already means something else"),
        ({"version": "one\nRequires-Dist: x"}, "is not a version"),
        ({"distribution": "numpy"}, "no distribution of TensorFlow"),
    ],
)
def test_bad_options_are_refused_with_their_cause(farm, op, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        farm.client.wheels([op], **options)


def test_only_op_builds_for_different_targets_make_a_wheel(farm, op, other_op):
    with pytest.raises(InvalidInputError, match="could not choose between them"):
        farm.client.wheels([op, other_op])
    with pytest.raises(InvalidInputError, match="has no op library"):
        farm.client.wheels(farm.client.wheels([op], name="inner"))
    with pytest.raises(NotFoundError):
        farm.client.wheels([op.model_copy(update={"id": "absent"})])
    assert farm.http.post("/v1/wheels", content="{").status_code == 422
    assert farm.http.get("/simple/absent/").status_code == 404


def test_a_matrix_with_a_refused_target_publishes_nothing(farm, tmp_path):
    run = farm.run("build", OP, "--tensorflow", "2.19.1,2.99", "--wheel-name", "partial", "-o", tmp_path, "--json")
    assert run.returncode == 1
    assert [entry["state"] for entry in json.loads(run.stdout)] == ["succeeded", "refused"]
    assert not list(tmp_path.iterdir())
    assert farm.http.get("/simple/partial/").status_code == 404


def test_the_index_takes_a_token_as_basic_credentials(tmp_path):
    with serve(tmp_path, "--no-worker", admin_token="a-long-secret") as locked:
        refused = httpx.get(f"{locked.url}/simple/")
        assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, 'Basic realm="tffarm"')
        for path, status in {"": 200, "x/": 404, "x/x.whl": 404}.items():
            url = f"{locked.url}/simple/{path}"
            assert httpx.get(url, auth=("token", "a-long-secret")).status_code == status
            assert httpx.get(url, auth=("a-long-secret", "")).status_code == status
            assert httpx.get(url, auth=("token", "wrong")).status_code == 401
            assert httpx.get(url, headers={"Authorization": "Basic ?a"}).status_code == 401


@pytest.mark.slow
def test_one_wheel_of_a_matrix_computes_in_each_release_and_names_them_in_another(farm, tmp_path, environment):
    sources = shutil.copytree(OP, tmp_path / "sources")
    run = farm.run("build", sources, "--tensorflow", "1.15.5,2.19.1", "--wheel-name", "matrix", "-o", sources)
    assert run.returncode == 0, run.stderr
    (wheel,) = sources.glob("*.whl")
    assert [report.verdict for report in farm.client.check(wheel, tensorflow="2.19.1")] == ["pass"]
    assert [report.verdict for report in farm.client.check(wheel, tensorflow="2.15.1")] == ["fail", "fail"]
    accepted = Requirement(metadata(wheel, "/METADATA")["Requires-Dist"]).specifier
    assert list(accepted.filter(["1.15.4", "1.15.5", "2.15.1", "2.19.0", "2.19.1", "2.20.0"])) == ["1.15.5", "2.19.1"]
    runs = {}
    for version in ("1.15.5", "2.19.1", "2.15.1"):
        clean = environment(tensorflow_python(version), version)
        installed = clean.install("--no-deps", wheel)
        assert installed.returncode == 0, installed.stderr
        runs[version] = clean.run(COMPUTE.format("matrix"))
    assert runs["1.15.5"].stdout == runs["2.19.1"].stdout == COMPUTED, runs
    assert "has libraries for TensorFlow 1.15.5, 2.19.1, but found TensorFlow 2.15.1" in runs["2.15.1"].stderr


@pytest.mark.slow
def test_each_platform_gets_a_wheel_of_the_same_version(farm, tmp_path):
    platforms = "linux-x86_64,linux-aarch64,macos-arm64"
    run = farm.run("build", OP, "--tensorflow=2.19.1", "--platform", platforms, "--wheel-name=wide", "-o", tmp_path)
    assert run.returncode == 0, run.stderr
    names = sorted(path.name for path in tmp_path.iterdir())
    assert all(name.startswith("wide-0.0.1-py3-none-") for name in names)
    assert sorted(name.rpartition("_")[2] for name in names) == ["64.whl", "aarch64.whl", "arm64.whl"]
    assert "-macosx_" in names[0]


@pytest.mark.slow
def test_a_wheel_for_cpu_and_cuda_installs_beside_plain_tensorflow_and_suits_the_machine(farm, tmp_path, environment):
    targets = ["--tensorflow=2.19.1", "--cuda=cpu,auto", "--gpu-architectures=sm_80"]
    run = farm.run("build", EXAMPLES / "scale", *targets, "--wheel-name=both", "-o", tmp_path / "out")
    assert run.returncode == 0, run.stderr
    reports = farm.client.check(*(tmp_path / "out").iterdir(), tensorflow="2.19.1")
    assert [(report.verdict, report.gpu_code.cubin) for report in reports] == [("pass", []), ("pass", ["sm_80"])]
    clean = environment(tensorflow_python("2.19.1", "tensorflow"))
    installed = clean.install("--index-url", f"{farm.url}/simple/", "both")
    assert installed.returncode == 0, installed.stderr
    compute = "import both; print(both.scale([1.0, 2.0], factor=2).numpy(), both.__libraries__[0].parent.name)"
    with_driver = f"import ctypes, tensorflow; ctypes.CDLL = lambda name: None; {compute}"
    assert clean.run(with_driver).stdout.startswith("[2. 4.] tensorflow-2.19.1-cuda-12.")
    if not find_library("cuda"):
        assert clean.run(compute).stdout == "[2. 4.] tensorflow-2.19.1-cpu\n"

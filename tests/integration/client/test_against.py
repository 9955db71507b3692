"""Which TensorFlow `--against` takes for public, on an index and a channel of tiny ones. Nothing is built here."""

import base64
import hashlib
import json
import os

import pytest

from tests.harness.farms import EXAMPLES, serve
from tests.harness.folders import write
from tests.harness.indexes import serving
from tests.harness.ops import zip_of
from tests.harness.uploads import BUILD_INFO, FRAMEWORK, KERNEL_HEADER, METADATA, library, tiny_tensorflow
from tffarm.cli.environments import find_tensorflow
from tffarm.client.against import exact_fields

SITE = "lib/python3.11/site-packages"
TAG = "cp311-cp311-manylinux2014_x86_64"
NIGHTLY = "2.21.0.dev20250801"
CONDA_BUILD = "cpu_py311h0_1"
CONDA_DIGEST = "c0" * 32
OTHER_FRAMEWORK = "char _ZTIN10tensorflow8OpKernelE, patched;"


def as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


def members(name="tensorflow_cpu", version="2.19.1"):
    """Return the files of a wheel, with a true RECORD."""
    info = f"{name}-{version}.dist-info"
    files = tiny_tensorflow({METADATA: None, METADATA.replace("METADATA", "WHEEL"): None})
    files |= {BUILD_INFO: "is_cuda_build = False\n", f"{info}/WHEEL": f"Tag: {TAG}\n"}
    files[f"{info}/METADATA"] = f"Name: {name}\nVersion: {version}\n"
    digests = {path: base64.urlsafe_b64encode(hashlib.sha256(as_bytes(files[path])).digest()) for path in files}
    record = "".join(f"{path},sha256={digest.decode().rstrip('=')},\n" for path, digest in digests.items())
    return files | {f"{info}/RECORD": record}


def as_wheel(folder, files):
    info = next(path for path in files if path.endswith("/RECORD")).removesuffix(".dist-info/RECORD")
    name = f"{info}-{TAG}.whl"
    return write(folder, {name: zip_of(files).getvalue()}) / name


def as_environment(folder, files):
    """Install as pip does, which lists in the RECORD whatever the wheel has."""
    record = next(path for path in files if path.endswith("/RECORD"))
    unlisted = "".join(f"{path},,\n" for path in files if f"{path}," not in files[record])
    write(folder / SITE, files | {record: files[record] + unlisted})
    return folder


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("against")
    public = [as_wheel(folder, members()), as_wheel(folder, members("tf_nightly_cpu", NIGHTLY))]
    package = {"name": "tensorflow-base", "version": "2.19.1", "build": CONDA_BUILD, "build_number": 1}
    package |= {"depends": [], "subdir": "linux-64", "sha256": CONDA_DIGEST}
    listed = {"packages.conda": {f"tensorflow-base-2.19.1-{CONDA_BUILD}.conda": package}}
    channel = write(folder / "channel", {"linux-64/repodata.json": json.dumps(listed), "noarch/repodata.json": "{}"})
    with serving(files={wheel.name: wheel.read_bytes() for wheel in public}) as index:
        settings = {"index_url": f"{index.url}/simple/", "conda_channel": channel.as_uri()}
        with serve(folder / "data", "--no-worker", tools_dir=folder / "tools", **settings) as running:
            yield running


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def fields_of(farm, path):
    return {name: value for name, value in exact_fields(farm.client, find_tensorflow(str(path))).items() if value}


@pytest.mark.parametrize("form", [as_wheel, as_environment])
@pytest.mark.parametrize(
    ("name", "version", "changes"),
    [
        ("tensorflow-cpu", "2.19.1", {}),
        ("tensorflow-cpu", "2.19.1", {"tensorflow/__init__.py": "# Edited.\n"}),
        ("tf-nightly-cpu", NIGHTLY, {}),
    ],
)
def test_a_public_wheel_is_named_and_not_sent(farm, tmp_path, form, name, version, changes):
    path = form(tmp_path, members(name.replace("-", "_"), version) | changes)

    assert fields_of(farm, path) == {
        "distribution": name,
        "tensorflow": version,
        "platform": "linux-x86_64",
        "python": "3.11",
    }


@pytest.mark.parametrize("form", [as_wheel, as_environment])
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: members() | {FRAMEWORK: library(FRAMEWORK, OTHER_FRAMEWORK)}, id="library"),
        pytest.param(lambda: members() | {KERNEL_HEADER: "#define ANSWER 2\n"}, id="header"),
        pytest.param(lambda: members() | {"tensorflow/include/more.h": ""}, id="added header"),
        pytest.param(lambda: members(version="2.19.1+custom"), id="local version"),
        pytest.param(lambda: members("tensorflow_rocm"), id="vendor"),
        pytest.param(lambda: members("tf_nightly_cpu", "2.21.0.dev20250731"), id="deleted nightly"),
    ],
)
def test_any_other_is_uploaded_though_its_record_says_that_it_is_public(farm, tmp_path, form, make):
    fields = fields_of(farm, form(tmp_path, make()))

    assert fields.keys() == {"against_upload", "tensorflow", "platform"}
    assert farm.client.tensorflow(fields["against_upload"]).version == fields["tensorflow"]


def test_a_header_that_is_edited_in_place_is_noticed_though_its_size_and_time_are_kept(farm, tmp_path):
    header = as_environment(tmp_path, members()) / SITE / KERNEL_HEADER
    before, times = fields_of(farm, tmp_path), header.stat()

    header.write_text(header.read_text().replace("1", "3"))
    os.utime(header, ns=(times.st_atime_ns, times.st_mtime_ns))

    assert "against_upload" not in before
    assert "against_upload" in fields_of(farm, tmp_path)


def as_conda(folder, digest):
    files = members("tensorflow") | {FRAMEWORK: library(FRAMEWORK, OTHER_FRAMEWORK)}
    paths = [{"_path": f"{SITE}/{FRAMEWORK}", "sha256": hashlib.sha256(files[FRAMEWORK]).hexdigest()}]
    record = {"version": "2.19.1", "build": CONDA_BUILD, "sha256": digest, "paths_data": {"paths": paths}}
    write(folder, {f"conda-meta/tensorflow-base-2.19.1-{CONDA_BUILD}.json": json.dumps(record)})
    return as_environment(folder, files | {"tensorflow-2.19.1.dist-info/INSTALLER": "conda"})


def test_a_conda_package_counts_until_pip_installs_over_it(farm, tmp_path):
    conda = fields_of(farm, as_conda(tmp_path, CONDA_DIGEST))
    (tmp_path / SITE / "tensorflow-2.19.1.dist-info/RECORD").unlink()
    pip = fields_of(farm, as_environment(tmp_path, members() | {"tensorflow_cpu-2.19.1.dist-info/INSTALLER": "pip"}))

    assert (conda["distribution"], conda["conda_build"]) == ("conda-forge", CONDA_BUILD)
    assert (pip["distribution"], pip.get("conda_build")) == ("tensorflow-cpu", None)


def test_another_channels_package_of_the_same_name_is_uploaded(farm, tmp_path):
    assert "against_upload" in fields_of(farm, as_conda(tmp_path, "0f" * 32))


def test_several_make_a_matrix_that_a_project_file_has_no_say_in(farm, tmp_path):
    toml = 'tensorflow = ["2.4", "2.5"]\ndistribution = "tensorflow-gpu"\nplatform = "macos-arm64"\npython = "3.8"\n'
    project = write(tmp_path / "op", {"op.cc": 'REGISTER_OP("A");', "tffarm.toml": toml})
    public = as_environment(tmp_path / "one, with a comma", members())
    own = as_wheel(tmp_path, members(version="2.19.1+own"))

    run = farm.run("build", project, "--against", public, "--against", own, "--dry-run", "--json")

    assert run.returncode == 0, run.stderr
    assert [(one["target"]["distribution"], one["target"]["tensorflow"]) for one in json.loads(run.stdout)] == [
        ("tensorflow-cpu", "2.19.1"),
        ("upload", "2.19.1+own"),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["environment", "--tensorflow=2.19"], "Leave out `tensorflow`"),
        (["environment", "--python=3.11"], "Leave out `python`"),
        (["environment", "--platform=linux-aarch64"], "Leave out `platform`"),
        (["absent"], "no such file, folder or program"),
        (["empty"], "has no TensorFlow"),
        (["notes.txt"], "no Python interpreter, environment or wheel"),
        ([f"tensorflow_cpu-2.19.1-{TAG}.whl"], f"tensorflow_cpu-2.19.1-{TAG}.whl"),
    ],
)
def test_what_names_no_one_tensorflow_is_refused(farm, tmp_path, arguments, cause):
    as_environment(tmp_path / "environment", members())
    wheel = as_wheel(tmp_path, members())
    write(tmp_path, {"empty/file": "", "notes.txt": "", wheel.name: wheel.read_bytes()[:-200]})

    run = farm.run("build", EXAMPLES / "running_max", "--against", *arguments, cwd=tmp_path)

    assert run.returncode == 2
    assert cause in " ".join(run.stderr.split())

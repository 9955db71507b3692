"""The from-source recipe in real Bazel: whole on a miniature, and as far as it goes offline on the real tree."""

import difflib
import gzip
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.harness.cache import CACHE
from tests.harness.debian import apt_get
from tests.harness.farms import EXAMPLES, serve
from tests.harness.miniature import miniature_files, source_archive
from tests.harness.ops import log_of, succeeded
from tests.harness.web import certified, sha256, trusting, web_server
from tffarm.disk.backports import tarfile
from tffarm.errors import InvalidInputError

OP = {"files": {"op.cc": '#include "tensorflow/mini.h"\nstatic bool done = mini::RegisterOp("Tiny");'}}
WHEEL = "tensorflow-2.19.1-cp312-cp312-linux_x86_64.whl"
PIP_PACKAGE = "tensorflow/tools/pip_package/BUILD"
CUDA = {"tensorflow": "2.19.1", "cuda": "12.6", "gpu_architectures": ["sm_90", "sm_80"]}


def patch_of(path, old, new):
    before = miniature_files()[path]
    assert old in before
    lines = (text.splitlines(keepends=True) for text in (before, before.replace(old, new)))
    return {"name": "change.patch", "text": "".join(difflib.unified_diff(*lines, f"a/{path}", f"b/{path}"))}


PATCH = patch_of("tensorflow/c_api.cc", '" " PROCESSOR', '" patched " PROCESSOR')


def as_of_2_15(files):
    """Return the tree without pywrap, and with a script that packs the wheel."""
    script = """
genrule(
    name = "script",
    srcs = [":packed"],
    outs = ["build_pip_package"],
    cmd = "echo 'cp -r $< $$1' | cat <(echo '#!/bin/sh') - > $@",
    executable = True,
)
"""
    rules = files[PIP_PACKAGE].replace('"wheel"', '"packed"').replace("wheel_house", "parts")
    return files | {
        ".bazelrc": files[".bazelrc"].replace("--repo_env=USE_PYWRAP_RULES=True", ""),
        PIP_PACKAGE: rules + script,
    }


def with_the_official_wheel(files):
    """Return a tree whose wheel is the real one, which pip takes from its default index."""
    declaration = 'pip_requirement(name = "real", requirement = "tensorflow-cpu==2.19.1", is_on_default_index = True)\n'
    rule = 'genrule(name = "wheel", srcs = ["@real//:files"], outs = ["wheel_house"], cmd = "mkdir -p $@ && cp $< $@")'
    return files | {"WORKSPACE": files["WORKSPACE"] + declaration, PIP_PACKAGE: rule}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return certified(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def mirror(certificate):
    """The server of the source archives and of what they download."""
    with web_server(certificate) as web:
        files = miniature_files(web)
        trees = {
            "2.15.1": as_of_2_15(files),
            "2.19.0": with_the_official_wheel(files),
            "2.19.1": files,
            "2.22.0": files,
        }
        for version, tree in trees.items():
            web.add(f"/v{version}.tar.gz", gzip.compress(source_archive(tree)))
        yield web


@pytest.fixture(scope="module")
def start(mirror, certificate):
    @contextmanager
    def start(folder, **settings):
        settings["bazel_tensorflow_source"] = f"https://{mirror.host}/v{{version}}.tar.gz"
        settings["bazel_tensorflow_hosts"] = json.dumps([mirror.host, "public"])
        with trusting(certificate), serve(folder, **settings) as farm:
            yield farm

    return start


@pytest.fixture(scope="module")
def foundry(start, tmp_path_factory):
    with start(tmp_path_factory.mktemp("foundry")) as farm:
        yield farm


@pytest.fixture(scope="module")
def built(foundry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "my fix.patch").write_text(PATCH["text"])
    options = [
        "--cpu-flags=-mavx2,-mfma",
        "--no-cxx11-abi",
        "--jni",
        "--python=3.12",
        "--patch",
        folder / "my fix.patch",
    ]
    run = foundry.run("bazel", "from-source", "--tensorflow", "2.19.1", *options, "-o", folder, "--json")
    assert run.returncode == 0, run.stderr
    return foundry.client.get(json.loads(run.stdout)["id"]), folder


def version_of(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, (member for member in tar if member.name.startswith("lib")), filter="data")
    program = "import ctypes as c, sys; f = c.CDLL(sys.argv[1]).TF_Version; f.restype = c.c_char_p; print(f().decode())"
    return subprocess.check_output([sys.executable, "-c", program, folder / "lib/libtensorflow.so"], text=True).strip()


def build(farm, request, sources=None):
    return succeeded(farm.client.build(request, sources))


def test_a_request_ends_in_checked_libraries_and_a_wheel_with_its_patch_and_flags(built):
    result, folder = built
    assert {a.name: (a.link_check.verdict, a.link_check.load_test.status) for a in result.artifacts} == dict.fromkeys(
        ("libtensorflow_framework.so", "libtensorflow.tar.gz", "libtensorflow_jni.so", WHEEL), ("pass", "passed")
    )
    assert result.artifacts[0].link_check.cxx11_abi is False
    assert "libstdc++.so.6" in [library.name for library in result.artifacts[0].link_check.dependencies]
    assert [path for one in result.artifacts for path in one.link_check.search_paths if "ORIGIN" not in path] == []
    assert version_of(folder / "libtensorflow.tar.gz", folder) == "miniature patched avx2"
    with tarfile.open(folder / "libtensorflow.tar.gz") as tar:
        assert {"include/tensorflow/mini.h", "lib/libtensorflow_cc.so.2.19.1"} <= set(tar.getnames())


def test_what_has_no_checksum_is_in_the_provenance_and_nothing_restarts(foundry, built, mirror):
    result = built[0]
    assert result.provenance.inputs[f"https://{mirror.host}/mirror/greeting.txt"] == sha256(b"miniature")
    assert f"https://{mirror.host}/mirror/simple/packer/packer-1-py3-none-any.whl" in result.provenance.inputs
    assert "ERROR" not in log_of(foundry, result)


def test_an_op_is_built_against_it_and_tested_in_its_wheel(foundry, built):
    test = "python -c 'import tensorflow as tf; assert tf.__version__ == \"miniature patched avx2\"'"
    result = build(foundry, {"tensorflow": "2.19", "against_build": built[0].id, "sources": OP, "test_command": test})
    report = result.artifacts[0].link_check
    assert (result.target.distribution, report.load_test.ops[0].name) == ("from-source", "Tiny")
    assert (report.test.status, report.test.python) == ("passed", "3.12")
    assert result.provenance.inputs[WHEEL] == built[0].artifacts[-1].sha256
    with pytest.raises(InvalidInputError, match="not a build of TensorFlow from source"):
        foundry.client.dry_run({"tensorflow": "2.19", "against_build": result.id, "sources": OP})


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"tensorflow": "2.1"}, "which is for"),
        ({"cuda": "auto"}, "without CUDA"),
        ({"python": "3.10"}, "made a wheel for Python 3.12"),
        ({"wheel": {"name": "tiny"}}, "A loader wheel is made for the farm's index"),
    ],
)
def test_an_op_for_another_target_is_refused(foundry, built, fields, reason):
    with pytest.raises(InvalidInputError, match=reason):
        foundry.client.dry_run({"tensorflow": "2.19.1", "against_build": built[0].id, "sources": OP} | fields)


def test_a_patch_that_does_not_apply_is_named(foundry):
    files = {"stale.patch": PATCH["text"].replace("GREETING", "OTHER")}
    request = {"tensorflow": "2.19.1", "from_source": {"patches": ["stale.patch"]}, "sources": {"files": files}}
    assert foundry.client.build(request).failure.message.startswith("The patch stale.patch does not apply.")


def test_the_requests_own_patches_are_for_tensorflows_tree_and_need_no_sources(foundry):
    patches = [PATCH, PATCH | {"name": "again.patch"}]
    failure = foundry.client.build({"tensorflow": "2.19.1", "from_source": {}, "patches": patches}).failure
    assert "again.patch does not apply." in failure.message


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.15.1", "2.22.0"])
def test_the_framework_library_alone_builds_nothing_else_in_either_link_mode(foundry, version):
    broken = patch_of("tensorflow/c_api.cc", "struct Buffer", "#error\nstruct Buffer")
    result = build(foundry, {"tensorflow": version, "from_source": {}, "outputs": ["framework"], "patches": [broken]})
    assert [(a.name, a.link_check.load_test.status) for a in result.artifacts] == [
        ("libtensorflow_framework.so", "passed")
    ]
    with pytest.raises(InvalidInputError, match="made no headers"):
        foundry.client.dry_run({"tensorflow": version, "against_build": result.id, "sources": OP})


@pytest.mark.slow
def test_a_tree_whose_script_packs_the_wheel_gives_an_archive_that_ops_are_built_against(foundry):
    result = build(foundry, {"tensorflow": "2.15.1", "from_source": {}, "outputs": ["archive"]})
    request = {"tensorflow": "2.15.1", "against_build": result.id, "sources": OP}
    assert build(foundry, request).artifacts[0].link_check.load_test.ops[0].name == "Tiny"
    with pytest.raises(InvalidInputError, match="a build with no wheel"):
        foundry.client.dry_run(request | {"test_command": "true"})


@pytest.mark.slow
def test_a_real_wheel_is_imported_repacked_and_runs_an_ops_tests(foundry, tmp_path):
    result = build(foundry, {"tensorflow": "2.19.0", "from_source": {}})
    assert [one.link_check.load_test.status for one in result.artifacts] == ["passed"] * 3
    assert version_of(foundry.client.download(result.artifacts[1], tmp_path), tmp_path) == "2.19.1"
    check = "import tensorflow as tf; assert tf.load_op_library('./differences.so').differences([1., 4.])[1] == 3"
    request = {"tensorflow": "2.19", "against_build": result.id, "test_command": f'python -c "{check}"'}
    assert build(foundry, request, EXAMPLES / "bazel/cpu_op").evidence == "tested"


@pytest.mark.slow
def test_a_wheel_that_does_not_import_fails_the_build(foundry):
    broken = patch_of("tensorflow/tools/pip_package/pack.py", "import ctypes, six", "import ctypes, absent")
    failure = foundry.client.build({"tensorflow": "2.19.1", "from_source": {}, "patches": [broken]}).failure
    assert (failure.kind, "No module named 'absent'" in failure.message) == ("load", True)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.15.1", "2.22.0"])
def test_a_monolithic_build_is_one_library_that_no_op_can_link(foundry, version, tmp_path):
    result = build(foundry, {"tensorflow": version, "from_source": {"monolithic": True}})
    (archive,) = result.artifacts
    assert version_of(foundry.client.download(archive, tmp_path), tmp_path) == "miniature plain"
    assert list(tmp_path.glob("lib/*framework*")) == []
    with pytest.raises(InvalidInputError, match="monolithic"):
        foundry.client.dry_run({"tensorflow": version, "against_build": result.id, "sources": OP})


@pytest.mark.slow
def test_cuda_has_the_versions_of_the_trees_table_and_the_gpus_of_the_request(foundry, tmp_path):
    result = build(foundry, CUDA | {"from_source": {"cudnn": "8.9"}})
    framework, archive, wheel = result.artifacts
    assert version_of(foundry.client.download(archive, tmp_path), tmp_path) == "miniature 12.6.3 8.9.7.29 plain"
    for code in (framework.link_check.gpu_code, wheel.link_check.gpu_code):
        assert (code.cubin, code.ptx) == (["sm_80", "sm_90"], ["compute_90"])
    assert any("--config=cuda_nvcc --config=cuda_wheel" in command for command in result.provenance.commands)


@pytest.mark.slow
def test_a_version_that_the_table_lacks_is_refused_before_anything_compiles(foundry):
    result = foundry.client.build(CUDA | {"cuda": "12.6.1", "from_source": {}})
    assert (
        result.failure.message
        == "This TensorFlow cannot download CUDA 12.6.1. Its table has 11.8, 12.5.1, 12.6.0, 12.6.3."
    )
    assert result.steps[-1].name == "configure"


@pytest.mark.slow
def test_a_tree_that_compiles_for_other_gpus_fails_the_build(foundry):
    stubborn = patch_of("tensorflow/BUILD", "% HERMETIC_CUDA_COMPUTE_CAPABILITIES", '% "compute_80"')
    failure = foundry.client.build(CUDA | {"from_source": {}, "patches": [stubborn]}).failure
    assert "libtensorflow_cc.so.2 has no code for sm_90, compute_90" in failure.message


@pytest.mark.slow
def test_after_a_crash_the_build_resumes_and_no_op_waits_for_it(start, tmp_path):
    settings = {"bazel_checkpoint_seconds": 1, "lease_seconds": 4, "concurrency": 1}
    slow = patch_of(PIP_PACKAGE, "PYTHONPATH=", "sleep 20 && PYTHONPATH=")
    with start(tmp_path, **settings) as farm:
        queued = farm.client.submit({"tensorflow": "2.19.1", "from_source": {}, "patches": [slow]})
        while len(list(tmp_path.glob("bazel/checkpoints/*/ac/*/*"))) < 2:
            assert not farm.client.get(queued.id).state.has_ended, log_of(farm, queued)
            time.sleep(0.2)
        assert re.search(r"^\[\d+ / \d+\]", log_of(farm, queued), re.MULTILINE)
        op = farm.client.build({"tensorflow": "2.19.1", "sources": {"files": {"op.c": "int op;"}}})
        assert (op.state, farm.client.get(queued.id).state) == ("succeeded", "running")
        farm.process.kill()
    with start(tmp_path, **settings) as farm:
        assert farm.client.wait(queued).state == "succeeded", log_of(farm, queued)
        resumed = log_of(farm, queued).partition("Resuming from")[2]
    assert "cache hit" in resumed
    assert list(tmp_path.glob("bazel/checkpoints/*")) == []


def real_source():
    """Debian's source package has the 2.14.1 tree."""

    def make(folder):
        apt = apt_get(folder, "deb-src", "sid", "main")
        subprocess.run([*apt, "source", "--download-only", "tensorflow"], cwd=folder, timeout=300)
        (archive,) = folder.glob("tensorflow_2.14.1*.orig.tar.xz")
        assert sha256(archive.read_bytes()) == "9dfff0627def4e999f66a80d0fb57fd0651d12d525dcd67d6c24f1e9bca72b93"
        archive.rename(folder / "2.14.1.tar.xz")

    return CACHE.ensure("tensorflow-source", make, print) / "{version}.tar.xz"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({}, ["CLANG_COMPILER_PATH=", "You have Clang 16."]),
        (
            {"cuda": "12.4", "cuda_compiler": "clang", "gpu_architectures": ["sm_75", "sm_86"]},
            ["Found CUDA 12.4", "Found cuDNN 8", 'CAPABILITIES="sm_75,compute_86"', "build --config=cuda_clang"],
        ),
    ],
    ids=["cpu", "cuda"],
)
def test_the_real_tree_is_configured_unattended_and_stops_at_its_first_download(tmp_path, fields, settings):
    with serve(tmp_path, bazel_tensorflow_source=real_source()) as farm:
        result = farm.client.build({"tensorflow": "2.14.1", "from_source": {"cpu_flags": ["-mavx2", "-mfma"]}} | fields)
        log = log_of(farm, result)
    assert [setting for setting in [*settings, "build:opt --copt=-mfma"] if setting not in log] == [], log
    assert "Please specify" not in log
    assert "Do you wish" not in log
    assert result.failure.kind == "dependency", log
    assert " cannot be fetched. https://" in result.failure.message
    assert "TFFARM_BAZEL_DOWNLOAD_HOSTS" in result.failure.message

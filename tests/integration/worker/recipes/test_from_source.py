"""The from-source recipe in real Bazel: whole on a miniature, and as far as it goes offline on the real tree."""

import gzip
import json
import re
import subprocess
import sys
import time

import pytest

from tests.harness.cache import CACHE
from tests.harness.debian import apt_get
from tests.harness.farms import serve
from tests.harness.miniature import miniature_archive
from tests.harness.web import sha256
from tffarm.disk.backports import tarfile
from tffarm.errors import InvalidInputError

OP = {"files": {"op.cc": '#include "tensorflow/mini.h"\nstatic bool done = mini::RegisterOp("Tiny");'}}
PATCH = """\
--- a/tensorflow/c_api.cc
+++ b/tensorflow/c_api.cc
@@ -18 +18 @@
-const char* TF_Version() { return "miniature " PROCESSOR; }
+const char* TF_Version() { return "patched " PROCESSOR; }
"""
SLOW_STEP = """\
--- a/tensorflow/BUILD
+++ b/tensorflow/BUILD
@@ -32,4 +32,4 @@
     srcs = ["mini.h"],
     outs = ["include"],
-    cmd = "mkdir -p $@/tensorflow && cp $< $@/tensorflow",
+    cmd = "sleep 20 && mkdir -p $@/tensorflow && cp $< $@/tensorflow",
 )
"""


@pytest.fixture(scope="module")
def source(web):
    """The setting that says where TensorFlow's source is."""
    archive = gzip.compress(miniature_archive())
    for version in ("2.15.1", "2.19.1", "2.22.0"):
        web.add(f"/v{version}.tar.gz", archive)
    return f"http://{web.host}/v{{version}}.tar.gz"


@pytest.fixture(scope="module")
def foundry(source, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("foundry"), bazel_tensorflow_source=source) as farm:
        yield farm


@pytest.fixture(scope="module")
def built(foundry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "my fix.patch").write_text(PATCH)
    options = ["--cpu-flags=-mavx2,-mfma", "--no-cxx11-abi", "--jni", "--patch", folder / "my fix.patch"]
    run = foundry.run("bazel", "from-source", "--tensorflow", "2.19.1", *options, "-o", folder, "--json")
    assert run.returncode == 0, run.stderr
    return foundry.client.get(json.loads(run.stdout)["id"]), folder


def version_of(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, (member for member in tar if member.name.startswith("lib")), filter="data")
    program = "import ctypes as c, sys; f = c.CDLL(sys.argv[1]).TF_Version; f.restype = c.c_char_p; print(f().decode())"
    return subprocess.check_output([sys.executable, "-c", program, folder / "lib/libtensorflow.so"], text=True).strip()


def log_of(farm, build):
    return "".join(farm.client.log(build.id))


@pytest.mark.slow
def test_a_request_ends_in_a_checked_archive_with_its_patch_and_flags(built):
    build, folder = built
    assert {a.name: (a.link_check.verdict, a.link_check.load_test.status) for a in build.artifacts} == dict.fromkeys(
        ("libtensorflow_framework.so", "libtensorflow.tar.gz", "libtensorflow_jni.so"), ("pass", "passed")
    )
    assert build.artifacts[0].link_check.cxx11_abi is False
    assert "libstdc++.so.6" in [library.name for library in build.artifacts[0].link_check.dependencies]
    assert version_of(folder / "libtensorflow.tar.gz", folder) == "patched avx2"
    with tarfile.open(folder / "libtensorflow.tar.gz") as tar:
        names = set(tar.getnames())
    assert {"include/tensorflow/mini.h", "include/tensorflow/c/c_api.h", "lib/libtensorflow_cc.so.2.19.1"} <= names


@pytest.mark.slow
def test_an_op_is_built_against_it(foundry, built):
    result = foundry.client.build({"tensorflow": "2.19", "against_build": built[0].id, "sources": OP})
    assert result.failure is None
    assert (result.target.distribution, result.artifacts[0].link_check.load_test.ops[0].name) == ("from-source", "Tiny")
    assert built[0].artifacts[1].sha256 in result.provenance.inputs.values()
    with pytest.raises(InvalidInputError, match="not a build of TensorFlow from source"):
        foundry.client.dry_run({"tensorflow": "2.19", "against_build": result.id, "sources": OP})


@pytest.mark.parametrize(
    ("fields", "reason"), [({"tensorflow": "2.1"}, "which is for"), ({"cuda": "auto"}, "without CUDA")]
)
@pytest.mark.slow
def test_an_op_for_another_target_is_refused(foundry, built, fields, reason):
    with pytest.raises(InvalidInputError, match=reason):
        foundry.client.dry_run({"tensorflow": "2.19.1", "against_build": built[0].id, "sources": OP} | fields)


def test_a_patch_that_does_not_apply_is_named(foundry):
    files = {"stale.patch": PATCH.replace("miniature", "something else")}
    request = {"tensorflow": "2.19.1", "from_source": {"patches": ["stale.patch"]}, "sources": {"files": files}}
    assert foundry.client.build(request).failure.message.startswith("The patch stale.patch does not apply.")


def test_the_requests_own_patches_are_for_tensorflows_tree_and_need_no_sources(foundry):
    patches = [{"name": "good.patch", "text": PATCH}, {"name": "again.patch", "text": PATCH}]
    failure = foundry.client.build({"tensorflow": "2.19.1", "from_source": {}, "patches": patches}).failure
    assert "again.patch does not apply." in failure.message


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.15.1", "2.22.0"])
def test_a_monolithic_build_is_one_library_that_no_op_can_link(foundry, version, tmp_path):
    result = foundry.client.build({"tensorflow": version, "from_source": {"monolithic": True}})
    assert result.state == "succeeded", log_of(foundry, result)
    (archive,) = result.artifacts
    assert version_of(foundry.client.download(archive, tmp_path), tmp_path) == "miniature plain"
    assert list(tmp_path.glob("lib/*framework*")) == []
    with pytest.raises(InvalidInputError, match="monolithic"):
        foundry.client.dry_run({"tensorflow": version, "against_build": result.id, "sources": OP})


@pytest.mark.slow
def test_hermetic_cuda_is_configured_as_asked(foundry):
    cuda = {"cuda": "12.6.3", "gpu_architectures": ["sm_90", "sm_80"], "from_source": {"cudnn": "9.5"}}
    result = foundry.client.build({"tensorflow": "2.19.1", "outputs": ["framework"]} | cuda)
    log = log_of(foundry, result)
    assert (result.state, result.target.cuda) == ("succeeded", "12.6"), log
    for setting in ("CUDA_VERSION=12.6.3", "CUDNN_VERSION=9.5.0", "CUDA_COMPUTE_CAPABILITIES=sm_80,compute_90"):
        assert f"HERMETIC_{setting}\n" in log
    assert any("--config=cuda_nvcc --config=cuda_wheel" in command for command in result.provenance.commands)


@pytest.mark.slow
def test_after_a_crash_the_build_resumes_and_no_op_waits_for_it(source, tmp_path):
    settings = {"bazel_tensorflow_source": source, "bazel_checkpoint_seconds": 1, "lease_seconds": 4, "concurrency": 1}
    request = {"tensorflow": "2.19.1", "outputs": ["framework"], "from_source": {"patches": ["slow.patch"]}}
    with serve(tmp_path, **settings) as farm:
        build = farm.client.submit(request | {"sources": {"files": {"slow.patch": SLOW_STEP}}})
        while len(list(tmp_path.glob("bazel/checkpoints/*/ac/*/*"))) < 2:
            assert not farm.client.get(build.id).state.has_ended, log_of(farm, build)
            time.sleep(0.2)
        assert re.search(r"^\[\d+ / \d+\]", log_of(farm, build), re.MULTILINE)
        op = farm.client.build({"tensorflow": "2.19.1", "sources": {"files": {"op.c": "int op;"}}})
        assert (op.state, farm.client.get(build.id).state) == ("succeeded", "running")
        farm.process.kill()
    with serve(tmp_path, **settings) as farm:
        assert farm.client.wait(build).state == "succeeded", log_of(farm, build)
        resumed = log_of(farm, build).partition("Resuming from")[2]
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
    assert "@rules_python cannot be fetched. https://" in result.failure.message
    assert "TFFARM_BAZEL_DOWNLOAD_HOSTS" in result.failure.message

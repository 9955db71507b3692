"""Builds against an uploaded TensorFlow."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.harness.binaries import CALLS_F, DEFINES_F, USES_OP_KERNEL, Binaries, causes
from tests.harness.farms import EXAMPLES, serve
from tests.harness.ops import RUN_IT, RUNNING_MAX, RUNNING_MAXIMA, call, ops_of, succeeded, zip_of
from tests.harness.pythons import Environment, conda_python, evaluate, tensorflow_python
from tests.harness.uploads import FRAMEWORK, KERNEL_HEADER, custom_wheel, library, tiny_tensorflow
from tffarm.client.compile_commands import write_compile_commands
from tffarm.client.tensorflow_ids import id_of
from tffarm.client.tensorflows import ensure_uploaded
from tffarm.linkcheck.installations import find_package, site_folders
from tffarm.targets.uploads.installations import installed_files

NEEDS_THE_CUSTOM_ONE = f'{RUNNING_MAX}\n#include "custom.h"\nstatic_assert(CUSTOM_FACTOR == 7);\n'
COUNTS_INPUTS = """
#include "count.pb.h"
#include "tensorflow/core/framework/op_kernel.h"
using namespace tensorflow;
REGISTER_OP("CountInputs").Input("a: float").Input("b: float").Output("n: int32");
struct CountInputs : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* context) override {
    ::Count count;
    count.set_n(def().input_size());
    context->set_output(0, Tensor(count.n()));
  }
};
REGISTER_KERNEL_BUILDER(Name("CountInputs").Device(DEVICE_CPU), CountInputs);
"""
A_PROGRAM = {
    "command": "echo 'int main() { return !op; }' >> op.c && gcc op.c -o main -ltensorflow_framework",
    "artifacts": ["main"],
}
CHECKS_THE_CUSTOM_ONE = "import importlib.metadata as m; assert m.version('tensorflow-cpu') == '2.19.1+custom'"


@pytest.fixture(scope="module")
def custom(farm, tmp_path_factory):
    """The id of a real wheel that is on no index, and a Python in which it is installed."""
    folder, official = tmp_path_factory.mktemp("custom"), tensorflow_python("2.19.1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        wheel, environment = custom_wheel(official, folder), Environment(folder / "env", official)
        install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-cache", "--no-deps", wheel]
        subprocess.run([*install, "--python", environment.python], check=True)
        upload_id = ensure_uploaded(farm.client, wheel)
        wheel.unlink()
        assert id_of(find_package(site_folders(folder / "env"))) == upload_id
    yield upload_id, environment.python
    shutil.rmtree(folder)


def against(farm, upload_id, files, **fields):
    return farm.client.build({"against_upload": upload_id, "sources": {"files": files}, **fields})


def send(farm, changes):
    response = farm.http.post("/v1/tensorflows", content=zip_of(tiny_tensorflow(changes)).getvalue())
    assert response.is_success, response.text
    return response.json()["id"]


def test_an_op_computes_in_a_wheel_that_is_on_no_index(farm, custom, tmp_path):
    upload_id, python = custom
    result = succeeded(against(farm, upload_id, {"op.cc": NEEDS_THE_CUSTOM_ONE}))
    assert (result.target.tensorflow, result.target.upload) == ("2.19.1+custom", upload_id)
    assert ops_of(result.artifacts[0]) == {"RunningMax": ["CPU"]}
    library = farm.client.download(result.artifacts[0], tmp_path)
    assert evaluate(python, library, RUN_IT) == RUNNING_MAXIMA
    checked = farm.run("check", library, "--against", python)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_uploads_that_claim_an_official_release_are_kept_apart_from_it_and_each_other(farm, tmp_path):
    claim = {"acme_tensorflow-2.19.1+acme.dist-info/METADATA": "Name: tensorflow-cpu\nVersion: 2.19.1\n"}
    source = """
#if __has_include("answer.h")
#include "answer.h"
#else
#define ANSWER 0
#endif
int f(void) { return ANSWER; }
"""
    answers = []
    with serve(tmp_path / "farm", sandbox="none") as own:
        for answer in (1, 2, None):
            header = {"tensorflow/include/answer.h": f"#define ANSWER {answer}\n"}
            fields = {"against_upload": send(own, claim | header)} if answer else {}
            request = {"tensorflow": "2.19.1", "sources": {"files": {"op.c": source}}, **fields}
            result = succeeded(own.client.build(request))
            answers.append(call(own.client.download(result.artifacts[0], tmp_path / str(answer))))
            assert result.target.distribution == ("upload" if answer else "tensorflow-cpu")
    assert answers == [1, 2, 0]


@pytest.mark.parametrize(
    ("needed", "version", "cause", "fields"),
    [
        ("libvendor.so.6", "VENDOR_6", "libvendor.so.6: cannot open", {}),
        ("libc.so.6", "GLIBC_2.99", "GLIBC_2.99", {}),
        pytest.param("libvendor.so.6", "VENDOR_6", "libvendor.so.6: cannot open", A_PROGRAM, marks=pytest.mark.slow),
    ],
)
def test_an_upload_that_loads_only_on_its_own_machine_is_built_for(farm, tmp_path, needed, version, cause, fields):
    binaries = Binaries(tmp_path)
    dependency = binaries.versioned(needed, DEFINES_F, version, "-nostdlib")
    framework = binaries.library(FRAMEWORK, f"{CALLS_F} char _ZTIN10tensorflow8OpKernelE;", "-nostdlib", dependency)
    upload_id = send(farm, {FRAMEWORK: framework.read_bytes()})

    report = succeeded(against(farm, upload_id, {"op.c": USES_OP_KERNEL}, **fields)).artifacts[0].link_check

    assert (causes(report), report.load_test.status) == ([], "not-run")
    assert cause in report.load_test.reason


def test_an_op_that_crashes_in_an_upload_that_loads_still_fails(farm, custom):
    source = f"{USES_OP_KERNEL} __attribute__((constructor)) static void run(void) {{ __builtin_trap(); }}"

    assert against(farm, custom[0], {"op.c": source}).failure.kind == "load"


def test_without_a_sandbox_nothing_of_an_upload_is_loaded(tmp_path):
    trace = tmp_path / "loaded"
    code = f"""#include <fcntl.h>
char _ZTIN10tensorflow8OpKernelE;
__attribute__((constructor)) static void run(void) {{ creat("{trace}", 0600); }}
"""
    with serve(tmp_path / "farm", sandbox="none") as own:
        upload_id = send(own, {FRAMEWORK: library(FRAMEWORK, code), KERNEL_HEADER: ""})
        load_test = succeeded(against(own, upload_id, {"op.c": "int f;"})).artifacts[0].link_check.load_test
        workspace = against(own, upload_id, {"BUILD": "", "WORKSPACE": ""}, kind="bazel")
    assert (load_test.status, "TFFARM_SANDBOX=none" in load_test.reason) == ("not-run", True)
    assert (workspace.state, "runs only in a sandbox" in workspace.failure.message) == ("failed", True)
    assert not trace.exists()


@pytest.mark.slow
def test_a_command_and_its_tests_import_the_upload(farm, custom):
    flags = (
        "$(python -c 'import tensorflow as tf; s = tf.sysconfig; print(*s.get_compile_flags(), *s.get_link_flags())')"
    )
    test = f"{CHECKS_THE_CUSTOM_ONE}\nimport tensorflow as tf\nops = tf.load_op_library('./op.so')\n"
    files = {"op.cc": NEEDS_THE_CUSTOM_ONE, "test_op.py": f"{test}assert list({RUN_IT}) == {RUNNING_MAXIMA}\n"}
    fields = {"command": f"g++ -shared -fPIC op.cc -o op.so {flags}", "test_command": "python test_op.py"}
    assert succeeded(against(farm, custom[0], files, **fields)).artifacts[0].link_check.test.status == "passed"


@pytest.mark.slow
def test_a_projects_wheel_requires_the_upload_and_is_not_published(farm, custom, tmp_path):
    assert farm.run("init", tmp_path / "my_op").returncode == 0
    (tmp_path / "my_op/tffarm.toml").write_text(f'against_upload = "{custom[0]}"\n')
    built = farm.run("build", tmp_path / "my_op", "--wheel", "--output", tmp_path / "out")
    assert built.returncode == 0, built.stderr
    (wheel,) = (tmp_path / "out").glob("*.whl")
    assert f"+tf2.19.1.custom.upload{custom[0][:8]}" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA"))).decode()
    assert "Requires-Dist: tensorflow-cpu==2.19.1+custom\n" in metadata
    assert "custom" not in farm.http.get("/simple/my-op/").text


@pytest.mark.slow
def test_bazel_and_compile_commands_use_the_upload(farm, custom, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    upload_id = custom[0]
    result = succeeded(farm.client.build({"kind": "bazel", "against_upload": upload_id}, EXAMPLES / "bazel/cpu_op"))
    assert ops_of(result.artifacts[0])
    commands = succeeded(against(farm, upload_id, {"op.cc": NEEDS_THE_CUSTOM_ONE}, kind="compile-commands"))
    (tmp_path / "op.cc").write_text(NEEDS_THE_CUSTOM_ONE)
    (command,) = json.loads(write_compile_commands(farm.client, commands, tmp_path, tmp_path).read_text())
    assert any(Path(word, "custom.h").is_file() for word in command["arguments"])


@pytest.mark.slow
def test_an_op_computes_in_an_uploaded_conda_environment(farm, tmp_path, monkeypatch):
    """The op reads a message of TensorFlow's and one of its own, so it needs that environment's protobuf and protoc."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    python = conda_python()
    installed = find_package(site_folders(python.parent.parent))
    curl = installed_files(installed).files["tensorflow.libs/libcurl.so.4"]
    assert bytes(python.parent.parent) not in curl.read_bytes()
    upload_id = ensure_uploaded(farm.client, installed)
    assert farm.client.tensorflow(upload_id).python is None
    files = {"op.cc": COUNTS_INPUTS, "count.proto": 'syntax = "proto3"; message Count { int32 n = 1; }'}
    result = succeeded(against(farm, upload_id, files, libraries=[{"name": "op", "srcs": list(files)}]))
    assert ops_of(result.artifacts[0]) == {"CountInputs": ["CPU"]}
    assert evaluate(python, farm.client.download(result.artifacts[0], tmp_path), "ops.count_inputs(1.0, 2.0)") == 2

"""Sanitizer builds, run by the line of their note in real TensorFlow."""

import os
import re
import subprocess

import pytest

from tests.harness.ops import built
from tests.harness.pythons import tensorflow_python

OP = """#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include <sanitizer/asan_interface.h>
using namespace tensorflow;
// Under AddressSanitizer, Abseil would make this larger than TensorFlow's own.
static_assert(sizeof(absl::flat_hash_map<int, int>) <= 4 * sizeof(void*), "the layout differs");
REGISTER_OP("Pick").Input("x: int32").Attr("at: int").Output("y: int32");
struct PickOp : OpKernel {
  explicit PickOp(OpKernelConstruction* c) : OpKernel(c) { OP_REQUIRES_OK(c, c->GetAttr("at", &at)); }
  void Compute(OpKernelContext* c) override {
    Tensor* y = nullptr;
    OP_REQUIRES_OK(c, c->allocate_output(0, TensorShape({}), &y));
    const int picked = c->input(0).flat<int>().data()[at];
    y->scalar<int>()() = picked + 1;
  }
  int at;
};
REGISTER_KERNEL_BUILDER(Name("Pick").Device(DEVICE_CPU), PickOp);
"""
PROGRAM = """import sys, tensorflow as tf
ops = tf.load_op_library("./op.so")
print("healthy", int(ops.pick([1, 2], at=1)), file=sys.stderr, flush=True)
ops.pick([2**31 - 1], at=0)
ops.pick(tf.ones([1 << 20], tf.int32), at=1 << 20)
"""
UNDEFINED = "op.cc:14:33: runtime error: signed integer overflow"
OVERFLOW = r"AddressSanitizer: heap-buffer-overflow.*\n.*\n +#0 .* op\.cc:13\n"


def run_as_the_note_says(farm, result, folder, version="2.19.1"):
    """Return what the program printed before and after its healthy call."""
    for artifact in result.artifacts:
        farm.client.download(artifact, folder)
    (folder / "program.py").write_text(PROGRAM)
    (note,) = [finding for finding in result.warnings if finding.code == "sanitizer-build"]
    assert note in result.artifacts[0].link_check.findings
    path = f"{tensorflow_python(version).parent}:{os.defpath}"
    run = subprocess.run(note.snippet, shell=True, cwd=folder, env={"PATH": path}, capture_output=True, text=True)
    before, healthy, after = run.stderr.partition("healthy 3\n")
    assert healthy, run.stderr[-3000:]
    return before, after


def build_with(farm, flag, version="2.19.1", **fields):
    libraries = [{"name": "op", "srcs": ["op.cc"], "cxx_flags": [flag, "-O0"]}]
    return built(farm, {"op.cc": OP}, version, libraries=libraries, **fields)


@pytest.mark.parametrize(
    ("compiler", "version"),
    [
        ("clang", "2.19.1"),
        pytest.param("gcc", "2.19.1", marks=pytest.mark.slow),
        pytest.param("clang", "2.22.0", marks=pytest.mark.slow),
    ],
)
def test_faults_are_reported_with_file_and_line_and_a_healthy_call_is_not(farm, tmp_path, compiler, version):
    result = build_with(farm, "-fsanitize=address,undefined", version, compiler=compiler)

    before, after = run_as_the_note_says(farm, result, tmp_path / "a folder", version)

    assert not re.search("Sanitizer|runtime error", before), before
    assert UNDEFINED in after
    assert re.search(OVERFLOW, after), after


@pytest.mark.slow
def test_ubsan_alone_needs_nothing_preloaded(farm, tmp_path):
    result = build_with(farm, "-fsanitize=undefined")

    assert [artifact.name for artifact in result.artifacts] == ["op.so", "libubsan.so.1"]
    assert UNDEFINED in run_as_the_note_says(farm, result, tmp_path)[1]


@pytest.mark.slow
def test_a_projects_own_build_gets_the_runtime_and_the_note(farm, tmp_path):
    command = "g++ -O0 -shared -fPIC -fsanitize=address op.cc -o op.so -ltensorflow_framework"

    result = built(farm, {"op.cc": OP}, command=command)

    assert re.search(OVERFLOW, run_as_the_note_says(farm, result, tmp_path)[1])


@pytest.mark.slow
def test_a_bazel_library_gets_the_runtime_and_a_test_runs_under_it(farm):
    flags = 'copts = ["-fsanitize=address"], linkopts = ["-fsanitize=address"]'
    rules = f'cc_binary(name = "a.so", srcs = ["a.c"], linkshared = True, {flags})\n'
    rules += f'cc_test(name = "t", srcs = ["t.c"], {flags})\n'
    test = "#include <sanitizer/asan_interface.h>\nint main() { char a[1]; return !__asan_address_is_poisoned(a + 1); }"
    files = {"BUILD": rules, "a.c": "int f(int* p) { return *p; }", "t.c": test}

    result = built(farm, files, kind="bazel", targets=["//:a.so"], tests=["//:t"])

    assert [artifact.name for artifact in result.artifacts] == ["a.so", "libasan.so.8"]
    assert "LD_PRELOAD=./libasan.so.8 " in result.warnings[0].snippet

"""Each flag takes effect, or is named in a warning."""

import subprocess

import pytest

from tests.harness.ops import built, call, codes, prebuild, succeeded
from tests.harness.pythons import evaluate, tensorflow_python
from tffarm.linkcheck.binary import read_binary

TWO_FUNCTIONS = {"a.c": "int f(void) { return 1; }\nint g(void) { return 2; }\n", "x.map": "{ global: f; local: *; };"}
SM_80 = {"cuda": "12.4", "gpu_architectures": ["sm_80"]}


@pytest.fixture
def make(farm, tmp_path):
    def make(files, request=None, **library):
        result = built(farm, files, libraries=[{"name": "op", "srcs": ["*"], **library}], **request or {})
        return farm.client.download(result.artifacts[0], tmp_path), result.warnings

    return make


def exports(library):
    with read_binary(library) as binary:
        return [name for name in "fg" if binary.defines(name)]


@pytest.mark.parametrize(
    "library",
    [
        {"cxx_flags": ["-Xlinker --version-script=x.map"]},
        {"cxx_flags": ["@flags.txt"]},
        {"overrides": [{"srcs": ["a.c"], "flags": ["-Wl,--version-script,x.map"]}]},
    ],
)
def test_a_linker_flag_takes_effect_and_finds_a_file_of_the_sources(make, library):
    file, warnings = make(TWO_FUNCTIONS | {"flags.txt": "-Wl,--version-script=x.map"}, **library)

    assert (exports(file), warnings) == (["f"], [])


def test_nvccs_flags_reach_the_linker_and_lto_is_no_library(make):
    files = TWO_FUNCTIONS | {"k.cu": "__global__ void run() {}"}

    file, warnings = make(files, SM_80, nvcc_flags=["-lto -Xcompiler -Wl,--version-script=x.map"])

    assert exports(file) == ["f"]
    assert [warning.message.split()[0] for warning in warnings] == ["-lto"]


@pytest.mark.parametrize(
    ("library", "size"),
    [({}, 4), ({"cxx_flags": ["-x", "c++"]}, 1), ({"overrides": [{"srcs": ["a.c"], "flags": ["-xc++"]}]}, 1)],
)
def test_x_chooses_the_language(make, library, size):
    source = "#ifdef __cplusplus\nextern \"C\"\n#endif\nint f(void) { return sizeof('a'); }\n"

    assert call(make({"a.c": source}, **library)[0], "f") == size


@pytest.mark.parametrize(
    "library",
    [
        {"cxx_flags": ["-L", "second", "-l", "v"]},
        {"overrides": [{"srcs": ["a.c"], "flags": ["-Wl,-Lsecond -l:libv.so -l:libtensorflow_framework.so.2"]}]},
        {"cxx_flags": ["second/libv.so"]},
        {"cxx_flags": ["-Wl,second/libv.so"]},
    ],
)
def test_a_library_is_linked_however_a_flag_names_it(farm, tmp_path, library):
    for number, folder in enumerate(["first", "second"], 1):
        prebuild(tmp_path / "in", f"{folder}/libv.so", f"int v(void) {{ return {number}; }}")
    (tmp_path / "in/a.c").write_text("int v(void);\nint f(void) { return v(); }")
    request = {"tensorflow": "2.19.1", "libraries": [{"name": "op", "srcs": ["a.c"], **library}]}

    result = succeeded(farm.client.build(request, tmp_path / "in"))

    op, _ = (farm.client.download(artifact, tmp_path / "out") for artifact in result.artifacts)
    assert call(op, "f") == 2


def test_a_linker_flag_holds_for_the_libraries_that_follow_it(farm, tmp_path):
    sources = tmp_path / "in"
    sources.mkdir()
    (sources / "a.c").write_text("int a;")
    for name in "fg":
        command = f"gcc -c -fPIC -xc - -o {name}.o && ar rcs lib{name}.a {name}.o"
        subprocess.run(
            command, input=f"int {name}(void) {{ return 1; }}", text=True, shell=True, cwd=sources, check=True
        )
    prebuild(sources, "libf.so", "")
    flags = ["-Wl,-Bstatic,--whole-archive -lf -Wl,--no-whole-archive -lg"]
    request = {"tensorflow": "2.19.1", "libraries": [{"name": "op", "srcs": ["a.c"], "cxx_flags": flags}]}

    (artifact,) = succeeded(farm.client.build(request, sources)).artifacts

    assert exports(farm.client.download(artifact, tmp_path)) == ["f"]


def test_a_flag_without_an_effect_is_named_even_where_warnings_are_off(make):
    unused = [
        "-static-libgcc",
        "-fuse-ld=gold",
        "-fno-keep-inline-functions",
        "-I/opt/none",
        "-L/opt/none",
        "-std=c++17",
    ]

    _, warnings = make(TWO_FUNCTIONS, cxx_flags=["-w", "-ferror-limit=3", "-c", "-shared", *unused])

    assert codes(warnings) == ["flag-ignored"] * len(unused)
    assert [flag for flag in unused if not any(flag in warning.message for warning in warnings)] == []


def test_without_ndebug_a_c_file_has_its_asserts(make):
    source = "#include <assert.h>\nint f(void) { int n = 0; assert(n = 7); return n; }\n"

    assert [call(make({"a.c": source}, cxx_flags=flags)[0], "f") for flags in ([], ["-UNDEBUG"])] == [0, 7]


PEEK = """
#include <cassert>
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#ifdef NDEBUG
#error
#endif
using namespace tensorflow;
REGISTER_OP("Peek").Input("variable: resource").Output("value: float");
struct Counted : core::RefCounted {};
struct Peek : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* context) override {
    int checked = 0;
    DCHECK_EQ(++checked, 1);
    OP_REQUIRES(context, checked, errors::Internal("DCHECK is off"));
    // This passes a DCHECK of TensorFlow's that would abort.
    (new Counted)->~Counted();
    core::RefCountPtr<Var> variable;
    Status found = errors::Internal("assert is off");
    assert((found = LookupResource(context, HandleFromInput(context, 0), &variable), true));
    OP_REQUIRES_OK(context, found);
    context->set_output(0, *variable->tensor());
  }
};
REGISTER_KERNEL_BUILDER(Name("Peek").Device(DEVICE_CPU), Peek);
"""


@pytest.mark.parametrize(("first", "flags"), [("", ["-UNDEBUG"]), ("#undef NDEBUG", [])], ids=["flag", "source"])
def test_an_op_has_its_own_asserts_and_tensorflows_abi_whatever_it_asks_for(make, first, flags):
    file, warnings = make({"peek.cc": first + PEEK}, cxx_flags=[*flags, "-fno-rtti"])

    assert codes(warnings) == ["flag-overridden"]
    assert evaluate(tensorflow_python("2.19.1"), file, "ops.peek((v := tf.Variable([3.0])).handle)") == [3]

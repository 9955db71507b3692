"""A tree with no `libraries`, in the shapes that real projects have."""

import tomllib

import pytest

from tests.harness.ops import build, built, call, codes, link_to, log_of, ops_of, succeeded, tar_of
from tests.harness.pythons import evaluate, tensorflow_python

slow = pytest.mark.slow

HEADERS = """\
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
"""


def definition(name):
    return f'REGISTER_OP("{name}").Output("y: int32");\n'


def kernel(name, value, device="CPU", class_name=None):
    class_name = class_name or f"{name}{device}"
    return f"""
struct {class_name} : tensorflow::OpKernel {{
  using OpKernel::OpKernel;
  void Compute(tensorflow::OpKernelContext* c) override {{
    tensorflow::Tensor* y = nullptr;
    OP_REQUIRES_OK(c, c->allocate_output(0, {{}}, &y));
    y->scalar<int>()() = {value};
  }}
}};
REGISTER_KERNEL_BUILDER(Name("{name}").Device(tensorflow::DEVICE_{device}), {class_name});
"""


def op(name, value, before="", **options):
    """Return an op with no input, whose output is the value of a C++ expression."""
    return f"{HEADERS}{before}\n{definition(name)}{kernel(name, value, **options)}"


def bare_op(name, value, before=""):
    """Return an op's definition, which is quicker to compile than a kernel, and a C function `f` for its value."""
    return f'{HEADERS}{before}\n{definition(name)}extern "C" int f() {{ return {value}; }}\n'


def ops_by_library(result):
    return {artifact.name: list(ops_of(artifact)) for artifact in result.artifacts}


def chosen(result):
    (note,) = [finding for finding in result.warnings if finding.code == "libraries-discovered"]
    return note.snippet, tomllib.loads(note.snippet)["libraries"]


def skipped(result):
    return {(f.severity, f.message.partition("since ")[2]) for f in result.warnings if f.code == "sources-skipped"}


@pytest.fixture
def with_framework(monkeypatch):
    """Let a process load an op without the seconds that importing TensorFlow takes."""
    (package,) = tensorflow_python("2.19.1").parents[1].glob("lib/*/site-packages/tensorflow")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(package))


def download(farm, result, folder):
    return [farm.client.download(artifact, folder) for artifact in result.artifacts]


PROJECT = {
    "tf/ops/answer.cc": HEADERS + definition("Answer"),
    "tf/kernels/answer_kernel.cc": f"{HEADERS}#include <core/sum.h>\n{kernel('Answer', 'sum() + plugins()')}",
    "core/public headers/core/sum.h": '#include "registry.h"\nint sum();\n',
    "core/internal/registry.h": "int& plugins();\n#define REGISTER_PLUGIN(n) static int added = plugins() += n\n",
    "core/src/loop.cc": """
#include <omp.h>
#include "core/sum.h"
extern "C" int forty();
int& plugins() { static int total; return total; }
int sum() {
  int threads = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
  threads += omp_get_num_threads() / 2;
  return forty() + threads;
}
""",
    "core/src/plugin.cc": '#include "registry.h"\nREGISTER_PLUGIN(100);\n',
    "core/x86/numbers.S": ".globl forty\nforty: mov $40, %eax\nret\n",
    "core/arm/numbers.S": ".globl forty\nforty: mov w0, #40\nret\n",
    "core/src/unused.cc": "int unused() { return 0; }\n",
    "core/src/cli.cc": '#include "core/sum.h"\nint main() { return sum(); }\n',
    "core/src/sum_test.cc": "#include <gtest/gtest.h>\nint sum() { return 0; }\n",
    "torch/binding.cpp": '#include "shared.h"\nint sum();\n',
    "torch/shared.h": "#ifndef SHARED_H\n#define SHARED_H\n#include <torch/extension.h>\n#endif\n",
}


def test_an_op_gets_what_it_needs_and_the_printed_file_builds_the_same(farm, tmp_path):
    result = built(farm, PROJECT)

    assert ops_by_library(result) == {"answer.so": ["Answer"], "libomp.so": []}
    library, _ = download(farm, result, tmp_path / "found")
    assert evaluate(tensorflow_python("2.19.1"), library, "ops.answer()") == 142
    assert skipped(result) == {
        ("warning", "no op needs these files, and the log shows why they do not compile: core/arm/numbers.S."),
        ("note", "no op needs these files: core/src/unused.cc."),
        ("note", "no op needs these tests: core/src/sum_test.cc."),
        ("note", "no op needs these programs: core/src/cli.cc."),
        ("note", "no op needs these bindings for Python or another framework: torch/binding.cpp."),
    }
    text, (found,) = chosen(result)
    assert found["include_dirs"] == ["core/internal", "core/public headers"]

    kept = built(farm, PROJECT | {"tffarm.toml": text})
    assert codes(kept.warnings) == []
    assert [artifact.sha256 for artifact in kept.artifacts] == [artifact.sha256 for artifact in result.artifacts]


def test_ops_with_their_own_copies_of_a_helper_become_a_library_each(farm, tmp_path, with_framework):
    files = {}
    for name, value in {"left": 1, "right": 2}.items():
        files[f"{name}/{name}_op.cc"] = bare_op(name.title(), "value() + TENS", '#include "common.h"')
        files[f"{name}/inc/common.h"] = f"int value();\n#define TENS {value}0\n"
        files[f"{name}/src/impl.cc"] = f"int value() {{ return {value}; }}\n"

    result = built(farm, files)

    assert ops_by_library(result) == {"left_op.so": ["Left"], "right_op.so": ["Right"]}
    assert [call(library) for library in download(farm, result, tmp_path)] == [11, 22]
    assert [library["include_dirs"] for library in chosen(result)[1]] == [["left/inc"], ["right/inc"]]


def test_two_different_kernels_of_one_class_name_are_kept_apart(farm, tmp_path):
    result = built(farm, {f"{name}.cc": op(name, n, class_name="MyOp") for n, name in enumerate(["Nil", "One"])})

    assert ops_by_library(result) == {"Nil.so": ["Nil"], "One.so": ["One"]}
    assert evaluate(tensorflow_python("2.19.1"), download(farm, result, tmp_path)[1], "ops.one()") == 1


def test_a_tree_that_links_as_one_library_stays_whole(farm, tmp_path, with_framework):
    files = {"op.cc": op("Whole", 1), "extras/for_ctypes.c": "int extra(void) { return 7; }\n"}

    result = built(farm, files)

    assert (ops_by_library(result), result.warnings) == ({"op.so": ["Whole"]}, [])
    assert call(download(farm, result, tmp_path)[0], "extra") == 7
    assert 'srcs = ["extras/for_ctypes.c", "op.cc"]' in log_of(farm, result)


def test_a_file_that_does_not_compile_fails_the_build_only_if_it_is_needed(farm):
    files = {"op.cc": bare_op("Some", "helper()", "int helper();"), "old.cc": "int old() { return gone; }\n"}

    result = built(farm, files | {"a.cc": "int helper() { return 1; }\n"})
    failed = build(farm, files | {"a.cc": "int helper() { return typo; }\n"})

    assert [(severity, text.endswith(": old.cc.")) for severity, text in skipped(result)] == [("warning", True)]
    assert failed.failure.kind == "compile"
    assert "typo" in failed.failure.message
    assert "gone" not in failed.failure.message
    assert chosen(failed)[1] == [{"name": "op", "srcs": ["a.cc", "op.cc"]}]


@pytest.mark.parametrize("compiler", ["clang", pytest.param("gcc", marks=slow)])
def test_a_header_of_the_toolchain_is_not_taken_from_the_tree(farm, compiler):
    includes = "#include <time.h>\n#include <port.h>"
    files = {"op.cc": bare_op("Timed", 1, includes), "ms vc/time.h": "#error not for Linux\n", "ms vc/port.h": ""}
    assert ops_by_library(built(farm, files, compiler=compiler)) == {"op.so": ["Timed"]}


def test_a_pragma_that_openmp_would_refuse_is_ignored_with_a_warning(farm, tmp_path, with_framework):
    loop = "int first(void) {\n#pragma omp parallel for\nfor (int i = 0; i < 9; i++) if (i > 2) return i;\nreturn 0; }"

    result = built(farm, {"op.cc": bare_op("First", "first()", 'extern "C" int first();'), "loop.c": loop})

    assert [one.message for one in result.warnings if one.code == "flag-ignored"] == [
        "-fopenmp has no effect: with it, loop.c would not compile, so the loops there run on one thread."
    ]
    assert [call(library) for library in download(farm, result, tmp_path)] == [3]


def test_the_libraries_of_packages_are_linked_where_they_are_needed(farm, tmp_path, with_framework):
    files = {"op.cc": bare_op("Zipped", "LZ4_versionNumber() > 0", "#include <lz4.h>")}

    result = built(farm, files, packages=["lz4-c"])

    assert [(library["packages"], library["link"]) for library in chosen(result)[1]] == [(["lz4-c"], ["lz4"])]
    assert call(download(farm, result, tmp_path)[0]) == 1


@slow
def test_the_protos_that_an_op_includes_are_compiled_and_stale_code_is_replaced(farm, tmp_path, with_framework):
    files = {
        "ops/op.cc": bare_op("Stepped", "Options().step().size()", '#include "options.pb.h"'),
        "protos/options.proto": 'syntax = "proto2";\nimport "step.proto";\nmessage Options { optional Step step = 1; }',
        "protos/options.pb.cc": "#error generated by an older protoc\n",
        "protos/step.proto": 'syntax = "proto2";\nmessage Step { optional int32 size = 1 [default = 5]; }',
        "python/other.proto": "not for C++",
    }

    result = built(farm, files)

    assert call(download(farm, result, tmp_path)[0]) == 5
    text, (library,) = chosen(result)
    assert library["srcs"] == ["ops/op.cc", "protos/options.proto", "protos/step.proto"]
    assert ops_by_library(built(farm, files | {"tffarm.toml": text})) == {"op.so": ["Stepped"]}


@slow
@pytest.mark.parametrize("platform", ["macos-arm64", "linux-aarch64"])
def test_symbols_are_followed_on_other_platforms(farm, platform):
    files = {"test/main.cc": "#include <gtest/gtest.h>\n"}
    for name in ("a", "b"):
        files[f"{name}/{name}.cc"] = bare_op(name.upper(), "value()", "int value();")
        files[f"{name}/impl.cc"] = "int value() { return 1; }\n"

    _, libraries = chosen(built(farm, files, platform=platform))

    assert [library["srcs"] for library in libraries] == [["a/a.cc", "a/impl.cc"], ["b/b.cc", "b/impl.cc"]]


GUARDED = f"""{op("Twin", "entry()", "int entry();")}
#ifdef TWIN_ENABLE_GPU
#include <cublas_v2.h>
{kernel("Twin", "cublasDestroy(nullptr)", "GPU")}
#endif
"""
CUDA = {"tensorflow": "2.19.1", "cuda": "12.4", "gpu_architectures": ["sm_80"]}


@slow
def test_a_cuda_build_turns_on_the_projects_gpu_kernels_and_takes_the_cuda_twin(farm):
    files = {"op.cc": GUARDED, "entry.cpp": "int entry() { return 1; }\n", "entry.cu": link_to("entry.cpp")}

    result = succeeded(farm.client.build(CUDA, tar_of(files)))

    assert ops_of(result.artifacts[0]) == {"Twin": ["CPU", "GPU"]}
    assert chosen(result)[1] == [
        {"name": "op", "srcs": ["entry.cu", "op.cc"], "defines": ["TWIN_ENABLE_GPU"], "link": ["cublas"]}
    ]


@slow
def test_gpu_kernels_that_cannot_be_built_are_named(farm):
    entry = "#ifdef TWIN_ENABLE_GPU\n#error only for nvcc\n#endif\nint entry() { return 1; }\n"

    result = succeeded(farm.client.build(CUDA, tar_of({"op.cc": GUARDED, "entry.cpp": entry})))

    assert ops_of(result.artifacts[0]) == {"Twin": ["CPU"]}
    assert "kernels-skipped" in codes(result.warnings)


@slow
def test_a_package_that_loads_several_libraries_gets_each_with_the_ops_that_it_calls(farm):
    module = "import tensorflow as tf\nrun = tf.load_op_library(os.path.dirname(__file__) + '/{}.so').{}\n"
    files = {"cc/one.cc": bare_op("FirstOp", 1).replace(" f(", " g("), "cc/two.cc": bare_op("SecondOp", 2)}
    files |= {"pkg/a.py": module.format("_a", "second_op"), "pkg/b.py": module.format("_b", "first_op")}

    result = built(farm, files, wheel={})

    assert ops_by_library(result) == {"pkg/_a.so": ["SecondOp"], "pkg/_b.so": ["FirstOp"]}

"""`compiler = "gcc"`, and assembly with either compiler."""

import pytest

from tests.harness.farms import EXAMPLES
from tests.harness.ops import (
    CORD,
    RUN_IT,
    RUNNING_MAX,
    RUNNING_MAXIMA,
    build,
    built,
    call,
    log_of,
    ops_of,
    succeeded,
    unique_c,
)
from tests.harness.pythons import evaluate, tensorflow_python

# Clang asks for `template` before `flat`.
ONLY_GCC = """
struct Tensor { template <class T> T* flat() { return nullptr; } };
template <class T> struct Plan { Tensor t; T* data() { return this->t.flat<T>(); } };
template struct Plan<float>;
"""
IS_GCC = "#ifdef __clang__\nint f(void) { return 0; }\n#else\nint f(void) { return __GNUC__; }\n#endif\n"
CORD_SIZE = """
#include "absl/strings/cord.h"
extern "C" int f() {
  absl::Cord cord(std::string(1000, 'a'));
  cord.Append(std::string(600, 'b'));
  cord.Prepend(std::string(700, 'c'));
  return cord.size();
}
"""


def download(farm, result, folder):
    return [farm.client.download(artifact, folder) for artifact in result.artifacts][0]  # noqa: RUF015


def test_clang_accepts_the_cxx_of_an_old_gcc(farm, tmp_path):
    source = '#include <cinttypes>\nextern "C" int f() throw(int) { return sizeof("%"PRId64); }'

    assert call(download(farm, built(farm, {"op.cc": source}), tmp_path)) == len("%ld\0")


def test_gcc_builds_what_only_it_accepts_with_the_same_floor_and_run_path(farm):
    assert build(farm, {"op.cc": ONLY_GCC}).state == "failed"

    report = built(farm, {"op.cc": ONLY_GCC}, compiler="gcc").artifacts[0].link_check

    assert (report.verdict, report.search_paths) == ("pass", ["$ORIGIN"])


def test_the_object_cache_serves_each_compiler_its_own(farm, tmp_path):
    def run(compiler):
        result = built(farm, {"a.c": IS_GCC, "b.c": unique_c()}, compiler=compiler)
        return call(download(farm, result, tmp_path)), "Unchanged: a.c" in log_of(farm, result)

    assert [run("clang")[0], run("gcc")[0]] == [0, 12]
    assert [run("clang"), run("gcc")] == [(0, True), (12, True)]


def test_gccs_names_for_cords_members_reach_a_tensorflow_built_by_clang_18(farm, tmp_path):
    library = download(farm, built(farm, {"op.cc": CORD_SIZE}, compiler="gcc"), tmp_path)

    expression = "tf.constant(__import__('ctypes').CDLL(sys.argv[1]).f())"
    assert evaluate(tensorflow_python("2.19.1"), library, expression) == 2300


def test_openmp_runs_on_several_threads(farm, tmp_path):
    source = "int f(void) { int n = 0;\n#pragma omp parallel num_threads(3) reduction(+:n)\n n += 1; return n; }"
    libraries = [{"name": "op", "srcs": ["a.c"], "cxx_flags": ["-fopenmp"]}]

    assert call(download(farm, built(farm, {"a.c": source}, compiler="gcc", libraries=libraries), tmp_path)) == 3


@pytest.mark.parametrize("compiler", ["clang", "gcc"])
def test_assembly_of_each_syntax_is_assembled_with_the_librarys_defines(farm, tmp_path, compiler):
    files = {
        "f.S": '#include "next.h"\n.globl f\nf: mov $FIRST, %edi\njmp NEXT@PLT\n',
        "next.h": "#define NEXT g\n",
        "g.s": ".globl g\ng: add $20, %edi\njmp h@PLT\n",
        "x86 asm/h.asm": '%include "n.inc"\r\nglobal h:function\r\nh: lea eax, [rdi + N * FIRST]\r\nret\r\n',
        "x86 asm/n.inc": "%define N 100\n",
    }
    libraries = [{"name": "op", "srcs": ["**/*.{S,s,asm}"], "defines": ["FIRST=3"], "cxx_flags": ["-Wall"]}]

    result = built(farm, files, compiler=compiler, libraries=libraries)

    assert (call(download(farm, result, tmp_path)), result.artifacts[0].link_check.findings) == (323, [])


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.22.0", "2.19.1", "1.15.5"])
def test_an_op_computes(farm, tmp_path, version):
    result = built(farm, {"op.cc": RUNNING_MAX}, version, compiler="gcc")

    assert evaluate(tensorflow_python(version), download(farm, result, tmp_path), RUN_IT) == RUNNING_MAXIMA


@pytest.mark.slow
def test_gcc_is_nvccs_host_compiler(farm):
    files = {path.name: path.read_text() for path in (EXAMPLES / "scale").glob("*.cc")}
    files["cord.cu"] = f"#ifdef __clang__\n#error clang\n#endif\n{CORD}"
    libraries = [{"name": "op", "srcs": ["*"]}]

    result = built(farm, files, compiler="gcc", cuda="12.4", gpu_architectures=["sm_80"], libraries=libraries)

    assert list(ops_of(result.artifacts[0]).values()) == [["CPU", "GPU"]]


@pytest.mark.slow
def test_bazel_compiles_with_gcc_and_links_in_spite_of_its_flags(farm, tmp_path):
    rule = 'cc_binary(name = "a.so", srcs = ["a.c"], linkshared = True, copts = {0}, linkopts = {0})'
    files = {"BUILD": rule.format(["-fipa-pta", "-g"]), "a.c": IS_GCC}

    result = succeeded(build(farm, files, kind="bazel", compiler="gcc"))

    assert call(download(farm, result, tmp_path)) == 12


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["clang", "gcc"])
def test_a_command_gets_the_requests_compiler_under_any_name_with_openmp(farm, tmp_path, compiler):
    threads = "int g(void) { int n = 0;\n#pragma omp parallel num_threads(3) reduction(+:n)\n n += 1; return n; }"
    command = "clang -fopenmp -shared a.c b.c -o a.so"

    library = download(farm, built(farm, {"a.c": IS_GCC, "b.c": threads}, command=command, compiler=compiler), tmp_path)

    assert (call(library), call(library, "g")) == (12 if compiler == "gcc" else 0, 3)

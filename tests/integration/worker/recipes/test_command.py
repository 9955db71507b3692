"""Projects that are built by their own make, CMake, setup.py or script."""

import pytest

from tests.harness.farms import serve
from tests.harness.ops import build, built, call, codes, log_of, ops_of, prebuild, succeeded

slow = pytest.mark.slow

CUDA = {"cuda": "12.4", "gpu_architectures": ["sm_80"]}
# It includes the least of TensorFlow that registers an op, so that it compiles quickly.
OP = """\
#include "tensorflow/c/ops.h"
#include "tensorflow/c/tf_status.h"
extern "C" int f();
static bool registered = [] {
  TF_Status* status = TF_NewStatus();
  TF_RegisterOpDefinition(TF_NewOpDefinitionBuilder("Small"), status);
  return f() == 42;
}();
"""
CXX_OP = '#include "tensorflow/core/framework/op.h"\nREGISTER_OP("Small").Output("y: int32");\n'
F = "int f(void) { return 42; }\n"
KERNEL = """\
__global__ void fill(int* x) { *x = 42; }
extern "C" void launch(int* x) { fill<<<1, 1>>>(x); }
"""


def names(result):
    return [artifact.name for artifact in result.artifacts]


def messages(result, code):
    return [warning.message for warning in result.warnings if warning.code == code]


def artifact(result, name):
    return next(one for one in result.artifacts if one.name == name)


def test_a_makefile_asks_the_real_tensorflow_for_its_flags(farm):
    makefile = """\
FLAGS := $(shell python -c 'import tensorflow as tf; print(*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags())')
ops/small.so: op.cc f.o op.h
\tmkdir -p ops && $(CXX) -std=c++11 -shared $^ -o $@ $(FLAGS)
"""  # noqa: E501
    stale = {"ops/small.so": "left by an earlier build", "f.o": "so is this"}

    result = built(farm, {"Makefile": makefile, "op.cc": OP, "op.h": "", "f.c": F} | stale, command="make")

    assert (result.kind, names(result)) == ("command", ["ops/small.so"])
    assert list(ops_of(result.artifacts[0])) == ["Small"]
    assert messages(result, "flag-overridden") == ["-std=c++11 was overridden: this TensorFlow needs -std=c++17."]
    assert messages(result, "prebuilt-file-kept") == messages(result, "path-replaced") == []


def test_a_script_of_2017_is_put_right_with_a_warning_for_each_fault(farm):
    script = """\ufeff#!/bin/bash
TF=/home/ada/.local/lib/python2.7/site-packages/tensorflow
gcc-4.8 -c f.c -fno-tree-loop-distribute-patterns -Werror
/usr/bin/g++-4.8 -shared -L$TF -ltensorflow_framework op.cc f.o -o first.so -I $TF/include -D_GLIBCXX_USE_CXX11_ABI=0
sed s/Small/Other/ op.cc > other.cc
c++ -shared other.cc f.o -o second.so -D_GLIBCXX_USE_CXX11_ABI=0 -lcudart -L/usr/local/cuda-8.0/lib64
""".replace("\n", "\r\n")

    result = built(farm, {"compile.sh": script, "op.cc": OP, "f.c": F}, command="./compile.sh")

    assert [list(ops_of(one)) for one in result.artifacts] == [["Small"], ["Other"]]
    assert [message.split()[0] for message in messages(result, "flag-overridden")] == [
        *("-Werror", "-fno-tree-loop-distribute-patterns", "-D_GLIBCXX_USE_CXX11_ABI=0"),
        *("-ltensorflow_framework", "-ltensorflow_framework"),
    ]
    assert messages(result, "path-replaced")[0].startswith("/home/ada/.local/lib/python2.7/site-packages/tensorflow is")
    assert "second.so needs libtensorflow_framework.so.2" in " ".join(messages(result, "library-added"))
    assert "line-endings-converted" in codes(result.warnings)


def test_cmake_builds_libraries_that_find_each_other_and_openmp(farm, tmp_path):
    lists = """\
cmake_minimum_required(VERSION 2.8)
project(old C)
find_package(OpenMP REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(PythonLibs REQUIRED)
if(NOT "${Python_VERSION} ${PYTHONLIBS_VERSION_STRING}" MATCHES "^3.9.* 3.9")
  message(FATAL_ERROR "That is not the build's Python")
endif()
include(CheckFunctionExists)
check_function_exists(TF_NewStatus HAS_TENSORFLOW)
if(HAS_TENSORFLOW)
  message(FATAL_ERROR "A probe was linked with TensorFlow")
endif()
add_library(count SHARED count.c)
target_link_libraries(count OpenMP::OpenMP_C)
set_target_properties(count PROPERTIES VERSION 1.2.3 SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY lib)
add_library(user MODULE user.c)
target_link_libraries(user count)
"""
    count = (
        "int count(void) {\n  int n = 0;\n#pragma omp parallel num_threads(3) reduction(+: n)\n  n++;\n  return n;\n}"
    )
    files = {"CMakeLists.txt": lists, "count.c": count, "user.c": "int count(void);\nint f(void) { return count(); }"}

    result = built(farm, files, command="cmake -G Ninja -B build && ninja -C build")

    assert names(result) == ["build/lib/libcount.so.1", "build/libuser.so", "build/lib/libomp.so", "build/libomp.so"]
    assert result.warnings == []
    for one in result.artifacts:
        farm.client.download(one, tmp_path)
    assert call(tmp_path / "build/libuser.so") == 3


@slow
def test_the_sandbox_has_the_usual_programs_by_their_usual_paths(farm):
    programs = "pip swig pkg-config protoc make cmake ninja ar ranlib nm strip objcopy awk grep find perl git autoconf"
    checks = f"""set -e
for program in {programs}; do $program --version > /dev/null 2>&1 || $program -version; done
./env.py; ./usr.py; protoc --version; test "$(getconf _NPROCESSORS_ONLN)" -ge 1
echo "version $(g++ -dumpversion)"; echo __cplusplus | g++ -std=c++11 -x c++ -E -P -; gcc -MM f.c
gcc main.c f.c && ./a.out; gcc -shared f.c -o f.plugin
"""
    script = "import importlib.util\nprint('found', importlib.util.find_spec('tensorflow').name)\n"
    files = {"env.py": f"#!/usr/bin/env python\n{script}", "usr.py": f"#!/usr/bin/python3\r\n{script}"}
    files |= {"f.c": F, "main.c": '#include <stdio.h>\nint main() { printf("answer %d\\n", f()); }'}

    result = built(farm, files, command=checks)

    log = log_of(farm, result)
    assert log.count("found tensorflow") == 2
    assert all(text in log for text in ("libprotoc 3.21", "version 18", "201103L", "f.o: f.c", "answer 42"))
    assert names(result) == ["f.plugin"]


def test_a_failure_has_the_errors_of_every_file_by_their_paths_in_the_tree(farm):
    files = {"lib/Makefile": "x.so: a.o b.o\n\tcc -shared $^ -o $@", "lib/a.c": "int a = ;", "lib/b.c": "\nint b = ;"}

    failure = build(farm, files, command="make -C lib 2> /dev/null").failure

    assert failure.kind == "compile"
    assert [(one.file, one.line) for one in failure.diagnostics] == [("lib/a.c", 1), ("lib/b.c", 2)]
    assert "expected expression" in failure.message


def test_a_script_that_ignores_a_failure_passes_only_if_artifacts_says_what_is_wanted(farm):
    files, command = {"bad.c": "int a = ;", "f.c": F}, "cc -shared bad.c -o bad.so; bazel; cc -shared f.c -o f.so"

    failure = build(farm, files, command=command).failure
    result = built(farm, files, command=command, artifacts=["f.*"])

    assert "reported success" in failure.message
    assert [one.file for one in failure.diagnostics] == ["bad.c"]
    first, second = messages(result, "failure-ignored")
    assert ("bad.c:1:9: error" in first, "bazel" in second, names(result)) == (True, True, ["f.so"])


@pytest.mark.parametrize(
    ("command", "fields", "quoted", "finding"),
    [
        ("/usr/local/cuda-8.0/bin/nvcc -c f.cu", {}, "exit status 127", "`cuda`"),
        ("true", {}, "made no shared library", None),
        ("cc -shared f.c -o f.so", {"artifacts": ["f.so", "g.so"]}, "'g.so' of `artifacts`. It made f.so", None),
        pytest.param("pip install left-pad", {}, "left-pad", "among the sources", marks=slow),
        pytest.param("./old.py", {}, "python2", "python3", marks=slow),
    ],
)
def test_a_failure_names_its_cause(farm, command, fields, quoted, finding):
    failure = build(farm, {"f.c": F, "old.py": "#!/usr/bin/env python2\n"}, command=command, **fields).failure

    assert quoted in failure.message
    assert finding in failure.findings[0].fix if finding else failure.findings == []


@slow
def test_the_trials_of_a_setup_py_are_no_artifacts(farm):
    folder = "build/temp.linux-x86_64-3.9/test_compile"
    command = f"mkdir -p {folder} && cc -shared trial.c -o {folder}/flags.so && cc -shared f.c -o f.so"

    result = built(farm, {"f.c": F, "trial.c": "int missing(void); int g(void) { return missing(); }"}, command=command)

    assert names(result) == ["f.so"]
    assert f"{folder}/flags.so" in messages(result, "output-left-out")[0]


@slow
def test_an_output_gets_the_link_check(farm):
    failure = build(
        farm, {"f.c": "int g(void);\nint f(void) { return g(); }"}, command="cc -shared f.c -o f.so"
    ).failure

    assert (failure.kind, codes(failure.findings)) == ("link-check", ["undefined-symbol"])


@slow
def test_a_prebuilt_library_is_delivered_only_if_it_is_needed(farm, tmp_path):
    sources = tmp_path / "sources"
    prebuild(sources, "vendor/libanswer.so", "int answer(void) { return 42; }")
    prebuild(sources, "vendor/libunused.so", "int unused;")
    (sources / "f.c").write_text("int answer(void);\nint f(void) { return answer(); }")
    command = "mkdir build && cc -shared f.c vendor/libanswer.so -o build/f.so && cp build/f.so ."

    result = succeeded(farm.client.build({"tensorflow": "2.19.1", "command": command}, sources))

    assert names(result) == ["f.so", "libanswer.so"]
    assert codes(result.warnings) == ["output-left-out", "prebuilt-file-kept"]
    assert "vendor/libunused.so." in result.warnings[1].message
    library, _ = (farm.client.download(one, tmp_path / "out") for one in result.artifacts)
    assert call(library) == 42


@slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_the_other_sandboxes_run_a_command(tmp_path, sandbox):
    compiler = "/usr/bin/gcc-5" if sandbox == "bubblewrap" else "gcc-5"
    command = f"python -c 'import tensorflow' && {compiler} -shared f.c -o f.so"

    with serve(tmp_path / "data", sandbox=sandbox) as farm:
        result = built(farm, {"f.c": F}, command=command)

    assert (result.provenance.sandbox, names(result)) == (sandbox, ["f.so"])


@slow
def test_pip_builds_a_swig_extension_against_a_package(farm):
    setup = """\
from setuptools import Extension, setup
setup(name="turbo", ext_modules=[Extension("_turbo", ["turbo.i"], libraries=["turbojpeg"])], py_modules=["turbo"])
"""
    files = {"setup.py": setup, "turbo.i": "%module turbo\n%{\n#include <turbojpeg.h>\n%}\nint TJBUFSIZE(int, int);\n"}
    command = "pkg-config --exists libturbojpeg && pip install . && cd / && python -c 'import _turbo'"

    result = built(farm, files, command=command, packages=["libjpeg-turbo"])

    assert [name.rpartition("/")[2] for name in names(result)] == [
        *("_turbo.cpython-39-x86_64-linux-gnu.so", "libturbojpeg.so.0")
    ]
    assert result.artifacts[0].link_check.load_test.status == "passed"


@slow
@pytest.mark.parametrize("compiler", ["clang", "gcc"])
def test_autoconf_finds_what_works(farm, compiler):
    configure = "AC_INIT([f], [1])\nAC_PROG_CC\nAC_CHECK_FUNCS([strdup TF_NewStatus])\nAC_CHECK_HEADERS([absent.h])\n"
    files = {"configure.ac": f"{configure}AC_OUTPUT\n", "f.c": F}

    result = built(farm, files, command="autoconf && ./configure && cc -shared f.c -o f.so", compiler=compiler)

    log = log_of(farm, result)
    assert all(text in log for text in ("strdup... yes", "TF_NewStatus... no", "absent.h... no"))
    assert result.warnings == []


@slow
@pytest.mark.parametrize(("tensorflow", "python"), [("1.15.5", None), ("1.15.5", "3.7"), ("2.19.1", "3.12")])
def test_a_release_runs_its_op_in_the_python_that_was_asked_for(farm, tensorflow, python):
    code = 'extern "C" void* TF_NewGraph();\nextern "C" void* graph() { return TF_NewGraph(); }\n'
    load = (
        "import sys, tensorflow as tf; tf.load_op_library('./op.so').small; print(sys.version, 'has', tf.__version__)"
    )
    command = f'g++ -shared op.cc -o op.so && python -c "{load}; print(open(0).read().upper())" < README'

    result = built(farm, {"op.cc": CXX_OP + code, "README": "déjà vu"}, tensorflow, command=command, python=python)

    assert f"\n{python or '3.6'}." in log_of(farm, result)
    assert f"has {tensorflow}" in log_of(farm, result)
    assert "DÉJÀ VU" in log_of(farm, result)
    assert list(ops_of(result.artifacts[0])) == ["Small"]
    assert len(messages(result, "library-added")) == 2


@slow
def test_nvcc_compiles_links_and_archives_under_an_old_toolkits_path(farm):
    script = """set -e
CUDA=/usr/local/cuda-8.0
test -f $CUDA/include/cublas_v2.h -a -f $CUDA/lib64/libcudart.so; $CUDA/bin/nvcc --version
$CUDA/bin/nvcc -std=c++11 -arch=sm_30 -x cu -shared kernel.cc -o whole.so --compiler-options '-fPIC' -lcublas
nvcc -dc caller.cu callee.cu -Xcompiler -fPIC
nvcc -dlink caller.o callee.o -o device.o && nvcc -lib caller.o callee.o -o libparts.a
g++ -shared -L. -lparts device.o -o parts.so -Wl,-u,start
nvcc --shared caller.o callee.o -o joined.so
"""
    files = {
        "kernel.cc": f'#include <cublas_v2.h>\n{KERNEL}extern "C" void blas() {{ cublasDestroy(0); }}',
        "caller.cu": '__device__ int g();\n__global__ void k() { g(); }\nextern "C" void start() { k<<<1, 1>>>(); }',
        "callee.cu": "__device__ int g() { return 1; }",
    }

    result = built(farm, files, command=script, **CUDA)

    assert names(result) == ["joined.so", "parts.so", "whole.so"]
    assert "libcublas.so.12" in [one.name for one in artifact(result, "whole.so").link_check.dependencies]
    assert [message.split()[0] for message in messages(result, "flag-overridden")] == ["-arch=sm_30", "-std=c++11"]
    assert messages(result, "path-replaced") == [
        "/usr/local/cuda-8.0 is another machine's toolkit. CUDA 12.4 was used."
    ]


@slow
@pytest.mark.parametrize(
    "lines",
    [
        "project(gpu CXX)\nfind_package(CUDA REQUIRED)\ncuda_add_library(gpu SHARED kernel.cu)",
        "project(gpu CXX CUDA)\nfind_package(CUDAToolkit REQUIRED)\nadd_library(gpu SHARED kernel.cu)\n"
        "set_target_properties(gpu PROPERTIES CUDA_SEPARABLE_COMPILATION ON)\ntarget_link_libraries(gpu CUDA::cudart)",
    ],
    ids=["FindCUDA", "enable_language"],
)
def test_cmake_builds_cuda_through_the_driver(farm, lines):
    files = {"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.18)\n{lines}\n", "kernel.cu": KERNEL}

    result = built(farm, files, command="cmake . && make", **CUDA)

    assert names(result) == ["libgpu.so"]
    assert "libcudart.so.12" not in [one.name for one in result.artifacts[0].link_check.dependencies]
    assert result.warnings == []

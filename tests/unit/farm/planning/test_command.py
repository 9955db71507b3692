import pytest

from tests.harness.catalogs import MemoryCatalog, MemoryIndex, plan_of
from tffarm.errors import InvalidInputError

FILES = {"Makefile": "all:\n"}


def job_of(files=FILES, catalog=None, command="make", **fields):
    return plan_of(files, catalog, command=command, **fields).job


def test_the_default_python_is_the_releases_oldest_that_the_farm_has():
    catalog = MemoryCatalog(releases=MemoryIndex(offered=["3.4", "3.7", "3.10"]))

    assert job_of(catalog=catalog).environment.python == "3.7"


@pytest.mark.parametrize(
    ("files", "fields"), [(FILES, {"command": "make"}), ({"a.cc": ""}, {}), ({"BUILD": ""}, {"kind": "bazel"})]
)
def test_python_chooses_the_wheel_that_is_built_against(files, fields):
    first, second = (plan_of(files, python=python, **fields) for python in ("3.10", "3.11"))

    assert first.tensorflow != second.tensorflow


def test_the_environment_has_the_wheel_that_is_built_against():
    plan = plan_of(FILES, command="make", python="3.11")

    assert (plan.job.environment.python, plan.job.environment.wheels) == ("3.11", (plan.tensorflow.wheel,))


def test_the_names_that_build_files_spell_are_provided():
    files = {
        "Makefile": "CXX = g++-4.8\nCUDA_VER ?= 9.0\nLIBS = -lcufft",
        "tools/compile": "/usr/local/cuda-8.0/bin/nvcc",
        "CMakeLists.txt": "target_link_libraries(a ${CUDA_curand_LIBRARY})",
        "a.cu": "#include <cublas_v2.h>\n// cusparse would be slower than gcc-3",
        "README.md": "Install cuDNN, gcc-7 and cuda-7.5",
    }

    job = job_of(files, command="make CC=clang-6.0", cuda="12.4")

    assert (job.compiler_names, job.cuda_versions) == (["clang-6.0", "g++-4.8"], ["8.0", "9.0"])
    assert job.cuda_libraries == ["cublas", "cuda", "cufft", "curand"]
    assert job_of(files).cuda_libraries == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"platform": "macos-arm64"}, "linux-x86_64 only"),
        ({"cuda": "12.4", "cuda_compiler": "clang"}, "Leave out `cuda_compiler`"),
        ({"command": " "}, "must be a line for the shell"),
        ({"command": None, "kind": "command"}, "must be a line for the shell"),
        ({"command": None, "artifacts": ["a.so"]}, "the files that a `command` makes"),
        ({"artifacts": ["../a.so"]}, "leads outside the sources"),
        ({"python": "2.7"}, "cannot run Python 2.7"),
        ({"packages": ["other::zlib"]}, "takes a name and a version"),
        ({"libraries": [{"name": "a", "srcs": ["a.cc"]}]}, "`libraries` does not apply"),
        ({"files": None}, "needs `sources`"),
    ],
)
def test_a_request_that_cannot_have_a_command_is_refused_with_the_cause(fields, message):
    with pytest.raises(InvalidInputError, match=message):
        job_of(**fields)

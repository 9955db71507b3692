"""The CUDA libraries that TensorFlow opens at run time, with a tiny framework library that opens two."""

import pytest

from tests.harness.binaries import LINUX, ORIGIN, assert_passes, only_error, run
from tffarm.cli.environments import against_environment
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.tables.libraries import CUDA_CONFIG

FRAMEWORK = """
#include <dlfcn.h>
void *GetCudaRuntimeDsoHandle(void) { return dlopen("libcudart.so.11.0", RTLD_NOW); }
void *GetCusparseDsoHandle(void) { return dlopen("libcusparse.so.11", RTLD_NOW); }
void GetCuptiDsoHandle(void) {}
void cudnnCreate(void) {}
int TF_HasGpu(void) { return GetCudaRuntimeDsoHandle() && GetCusparseDsoHandle(); }
"""
VERSIONS = {"CUDA": "11.2", "CUDART": "11.0", "CUSPARSE": "11", "CURAND": "10"}


@pytest.fixture
def program(make):
    framework = make.library("lib/libtensorflow_framework.so.2", FRAMEWORK, ORIGIN, "-ldl")
    make.path("lib/libtensorflow_framework.so").symlink_to(framework.name)
    make.write(CUDA_CONFIG, "".join(f'#define TF_{name}_VERSION "{value}"\n' for name, value in VERSIONS.items()))
    return make.gcc("main", "int TF_HasGpu(void); int main(void) { return !TF_HasGpu(); }", framework, f"{ORIGIN}/lib")


def on_gpu(make, path):
    return check_binary(path, against_environment(str(make.folder)).on_machine(gpu="H100"))


def test_the_report_on_a_shipped_tensorflow_names_what_it_opens(program):
    (note,) = check_binary(program, LINUX).findings
    assert (note.code, note.severity) == ("cuda-opened-at-run-time", "note")
    assert "opens libcudart.so.11.0, libcusparse.so.11 and the NVIDIA driver" in note.message
    assert "For profiling it opens libcupti.so.11.2." in note.message


def test_the_check_fails_until_the_real_loader_finds_them_all(make, program):
    assert_passes(check_binary(program, against_environment(str(make.folder))))
    make.library("lib/libcudart.so.12", "")
    assert (
        "libcudart.so.11.0, libcusparse.so.11." in only_error(on_gpu(make, program), "cuda-libraries-missing").message
    )

    make.library("lib/libcudart.so.11.0", "")
    needed = make.library("elsewhere/libnvJitLink.so.12", "")
    make.library("lib/libcusparse.so.11", "", needed, ORIGIN)
    message = only_error(on_gpu(make, program), "cuda-libraries-missing").message
    assert "find libnvJitLink.so.12 (which libcusparse.so.11 needs)." in message
    assert run(program).returncode == 1

    needed.rename(make.path("lib/libnvJitLink.so.12"))
    assert_passes(on_gpu(make, program))
    assert run(program).returncode == 0


def test_without_the_header_their_versions_are_not_guessed(make, program):
    make.path(CUDA_CONFIG).unlink()
    (warning,) = on_gpu(make, program).findings
    assert (warning.code, warning.severity) == ("cuda-opened-at-run-time", "warning")
    assert "opens libcudart, libcusparse and" in warning.message


def test_a_build_for_the_cpu_opens_nothing(make, program):
    make.library("lib/libtensorflow_framework.so.2", FRAMEWORK.replace("cudnnCreate", "other"), "-ldl")
    make.write(CUDA_CONFIG, '#define TF_CUDA_VERSION ""\n')
    assert on_gpu(make, program).findings == check_binary(program, LINUX).findings == []

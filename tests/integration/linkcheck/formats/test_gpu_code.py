"""Only kernels count as GPU code, in what real compilers make."""

import pytest

from tests.harness.binaries import LINUX, must, only_error
from tffarm.disk.tools import Tools
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.formats import fatbin
from tffarm.linkcheck.report import GpuCode
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned

KERNEL = "namespace { __global__ void Zero(int* out) { *out = 0; } } void* launch = (void*)Zero;"
NO_KERNEL = "__device__ int counter; __device__ __noinline__ int twice(int x) { return 2 * x; }"
CUB = "#include <cub/util_device.cuh>\nint version() { int number; return cub::PtxVersion(number); }\n"
SM_80 = GpuCode(cubin=["sm_80"], ptx=["compute_80"])


def toolkit(version):
    settings = Settings()
    return install_packages(pinned(f"cuda-{version}/toolkit"), settings.conda_channel, Tools(settings.tools_dir), print)


def by_nvcc(make, name, source, *flags, version="12.4"):
    prefix = toolkit(version)
    nvcc = [prefix / "bin/nvcc", f"-I{prefix}/targets/x86_64-linux/include", "-Xcompiler=-fPIC", "-c", *flags]
    must(*nvcc, make.write(f"{name}.cu", source), "-o", make.path(f"{name}.o"))
    return make.path(f"{name}.o")


def gpu_code(make, *objects):
    return check_binary(make.library("op.so", "", *objects), LINUX).gpu_code


@pytest.mark.parametrize(
    ("version", "compression"),
    [
        ("12.4", "--no-compress"),
        ("12.4", "-Xfatbin=-compress-all"),
        pytest.param("13.0", "-Xfatbin=-compress-all", marks=pytest.mark.slow),
    ],
)
def test_a_file_without_a_kernel_has_no_gpu_code(make, version, compression):
    empty = by_nvcc(make, "empty", NO_KERNEL, "-arch=sm_80", compression, version=version)
    kernel = by_nvcc(make, "kernel", KERNEL, "-arch=sm_80", compression, version=version)

    assert gpu_code(make, empty) == GpuCode()
    assert gpu_code(make, kernel) == gpu_code(make, empty, kernel) == SM_80


def test_cubs_empty_kernel_serves_no_gpu(make):
    probe = by_nvcc(make, "probe", CUB, "-arch=sm_90")
    assert b"EmptyKernel" in probe.read_bytes()
    assert gpu_code(make, probe) == GpuCode()

    op = make.library("op.so", "", probe, by_nvcc(make, "kernel", KERNEL, "-gencode=arch=compute_80,code=sm_80"))
    assert "gpu-architecture-missing" in [f.code for f in check_binary(op, LINUX.on_machine(gpu="H100")).findings]


@pytest.mark.parametrize(("source", "expected"), [(KERNEL, SM_80), (NO_KERNEL, GpuCode())])
def test_clangs_output_is_read_as_nvccs_is(make, toolchain, source, expected):
    prefix = toolkit("12.4")
    attributes = ["-D__global__=__attribute__((global))", "-D__device__=__attribute__((device))", "-D__noinline__="]
    clang = [toolchain / "bin/clang-18", "--cuda-device-only", "--cuda-gpu-arch=sm_80", "-nocudainc", "-nocudalib"]
    must(*clang, *attributes, "-S", make.write("k.cu", source), "-o", "k.ptx", cwd=make.folder)
    must(prefix / "bin/ptxas", "-arch=sm_80", "k.ptx", "-o", "k.cubin", cwd=make.folder)
    images = ["--image3=kind=elf,sm=80,file=k.cubin", "--image3=kind=ptx,sm=80,file=k.ptx"]
    must(prefix / "bin/fatbinary", "-64", "--create=k.fatbin", *images, cwd=make.folder)
    embedded = make.write("k.s", '.section .nv_fatbin,"a"\n.incbin "k.fatbin"\n')

    assert gpu_code(make, embedded) == expected


@pytest.mark.parametrize(
    ("ptx", "body", "listed"),
    [
        ("90", "", ["compute_90"]),
        ("90a", "", ["compute_90a"]),
        ("90", 'asm volatile("wgmma.fence.sync.aligned;");', []),
    ],
    ids=["portable", "for one architecture", "with an instruction that it may not have"],
)
def test_only_portable_ptx_serves_a_later_gpu(make, ptx, body, listed):
    codes = ["-gencode=arch=compute_90a,code=sm_90a", f"-gencode=arch=compute_{ptx},code=compute_{ptx}"]
    kernel = by_nvcc(make, "kernel", f"__global__ void Run() {{ {body} }}", *codes)
    op = make.library("op.so", "", kernel, make.library("x/libcudart.so.12", ""))

    report = check_binary(op, LINUX.on_machine(gpu="B200"))

    assert report.gpu_code == GpuCode(cubin=["sm_90a"], ptx=listed)
    if listed == ["compute_90"]:
        assert report.verdict == "pass"
    else:
        only_error(report, "gpu-architecture-missing")


def test_code_beyond_the_limit_is_not_unpacked(make, monkeypatch):
    empty = by_nvcc(make, "empty", NO_KERNEL, "-arch=sm_80", "-Xfatbin=-compress-all")
    monkeypatch.setattr(fatbin, "MAX_INSPECTED_BYTES", 10)

    assert gpu_code(make, empty) == SM_80

"""What a binary asks of the machine, beside a binary that asks less."""

import pytest

from tests.harness.binaries import CALLS_F, DEFINES_F, LINUX, MACOS, ORIGIN, assert_passes, must, only_error
from tffarm.errors import InvalidInputError
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.report import GpuCode
from tffarm.linkcheck.tables.cuda import parse_gpu, runs_on
from tffarm.linkcheck.target import Against


def test_an_elf_file_is_not_for_macos(make):
    message = only_error(check_binary(make.library("op.so", DEFINES_F), MACOS), "wrong-platform").message
    assert "Linux (ELF, linux-x86_64), and the target is macos-arm64" in message
    assert_passes(check_binary(make.dylib("op.so", DEFINES_F), MACOS))


def test_aarch64_is_not_for_x86_64(make):
    op = make.cross("op.so", DEFINES_F, "aarch64-linux-gnu", "-shared")
    assert (
        "linux-aarch64), and the target is linux-x86_64"
        in only_error(check_binary(op, LINUX), "wrong-platform").message
    )
    assert_passes(check_binary(op, Against.standalone(platform="linux-aarch64")))


def test_a_pe_file_is_reported_as_built_for_windows(make):
    op = make.cross("op.so", DEFINES_F, "x86_64-pc-linux-gnu", "-shared")
    clang = [make.toolchain / "bin/clang-18", "--target=x86_64-pc-windows-msvc", "-c", "-x", "c", "-"]
    must(*clang, "-o", make.path("op.obj"), input=DEFINES_F)
    must(make.toolchain / "bin/lld-link", "/dll", "/noentry", f"/out:{op}", make.path("op.obj"))
    assert "built for Windows (PE, windows-x86_64)" in only_error(check_binary(op, LINUX), "wrong-platform").message


def test_the_symbols_that_set_the_floor_are_named(make):
    symbol = "_ZSt21ios_base_library_initv"
    newer = make.versioned("gcc-13/libstdc++.so.6", f"void {symbol}(void) {{}}", "GLIBCXX_3.4.32")
    op = make.library("op.so", f"void {symbol}(void); void *p = {symbol};", newer)
    report = check_binary(op, LINUX.on_machine(os="ubuntu-20.04"))
    message = only_error(report, "runtime-too-old").message
    assert "ubuntu-20.04 has GLIBCXX_3.4.28" in message
    assert "`std::ios_base_library_init()` (GLIBCXX_3.4.32)" in message
    assert report.requires.glibcxx == "3.4.32"
    assert_passes(check_binary(op, LINUX.on_machine(os="Ubuntu 24.04")))


def test_a_deployment_target_is_held_against_the_macos_release(make):
    op = make.dylib("op.dylib", DEFINES_F)
    finding = only_error(check_binary(op, MACOS.on_machine(os="macos-12")), "runtime-too-old")
    assert "-mmacosx-version-min=12" in finding.fix
    assert_passes(check_binary(op, MACOS.on_machine(os="macos-13")))


def test_machine_code_for_older_gpus_needs_ptx_on_an_h100(make, nvcc):
    def check(*codes):
        kernel = make.write("kernel.cu", "__global__ void Zero(int* out) { *out = 0; }")
        must(*nvcc, kernel, "-o", make.path("kernel.o"), *(f"-gencode=arch=compute_{code}" for code in codes))
        make.library("libkernels.so", DEFINES_F, make.path("kernel.o"), make.library("x/libcudart.so.12", ""))
        op = make.library("op.so", CALLS_F, make.path("libkernels.so"), ORIGIN)
        return check_binary(op, LINUX.on_machine(gpu="H100"))

    finding = only_error(check("70,code=sm_70", "86,code=sm_86"), "gpu-architecture-missing")
    assert "libkernels.so has machine code for sm_70, sm_86 and no PTX" in finding.message
    assert "arch=compute_90,code=[sm_90,compute_90]" in finding.fix
    assert_passes(check("86,code=[sm_86,compute_86]"))
    assert check_binary(make.path("libkernels.so"), LINUX).gpu_code == GpuCode(cubin=["sm_86"], ptx=["compute_86"])
    assert_passes(check("90a,code=sm_90a"))
    assert check_binary(make.path("libkernels.so"), LINUX).gpu_code == GpuCode(cubin=["sm_90a"])


@pytest.mark.parametrize(
    ("target", "gpu", "runs"),
    [
        ("sm_80", "RTX 4090", True),
        ("sm_86", "NVIDIA A100-SXM4-80GB", False),
        ("sm_75", "8.0", False),
        ("compute_52", "b200", True),
        ("compute_90", "sm_89", False),
        ("compute_90a", "sm_100", False),
        ("sm_100f", "B300", True),
        ("compute_100f", "sm_120", False),
    ],
)
def test_which_code_runs_on_which_gpu(target, gpu, runs):
    code = GpuCode(cubin=[target]) if target.startswith("sm") else GpuCode(ptx=[target])
    assert runs_on(code, parse_gpu(gpu)) is runs


def test_an_executable_stack_fails_only_where_glibc_refuses_it(make):
    op = make.library("op.so", DEFINES_F, "-z", "execstack")
    assert "glibc 2.41" in only_error(check_binary(op, LINUX.on_machine(os="debian-13")), "executable-stack").message
    assert check_binary(op, LINUX).verdict == "warn"
    assert_passes(check_binary(make.library("op.so", DEFINES_F), LINUX.on_machine(os="debian-13")))


@pytest.mark.parametrize("machine", [{"gpu": "Voodoo"}, {"os": "plan9"}, {"os": "macos-13"}, {"cuda": "new"}])
def test_a_machine_that_cannot_be_is_refused_by_name(machine):
    with pytest.raises(InvalidInputError, match=next(iter(machine.values()))):
        LINUX.on_machine(**machine)

"""linux-aarch64 under qemu, and macOS as far as Linux can tell."""

import subprocess

import pytest
from macholib.mach_o import LC_CODE_SIGNATURE
from macholib.MachO import MachO

from tests.harness.farms import EXAMPLES
from tests.harness.ops import RUNNING_MAX, built, ops_of, succeeded
from tffarm.disk.backports import tarfile
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned

pytestmark = pytest.mark.slow


def unpacked_archive(farm, folder, platform):
    result = succeeded(farm.client.build({"tensorflow": "2.19.1", "platform": platform, "outputs": ["archive"]}))
    with tarfile.open(farm.client.download(result.artifacts[0], folder)) as archive:
        archive.extractall(folder, filter="data")
    return result.artifacts[0].link_check


def test_an_aarch64_op_computes_under_qemu_with_the_aarch64_archive(farm, toolchain, tmp_path):
    op = built(farm, {"running_max.cc": RUNNING_MAX}, platform="linux-aarch64").artifacts[0]
    assert ops_of(op) == {"RunningMax": ["CPU"]}
    assert unpacked_archive(farm, tmp_path, "linux-aarch64").load_test.status == "passed"
    settings = Settings()
    target, qemu = (
        install_packages(pinned(f"cpu/{name}"), settings.conda_channel, Tools(settings.tools_dir), print)
        for name in ("linux-aarch64", "qemu")
    )
    triple, program = "aarch64-conda-linux-gnu", tmp_path / "run_op"
    clang = [toolchain / "bin/clang-18", f"--target={triple}", f"--sysroot={target / triple}/sysroot", "-fuse-ld=lld"]
    flags = [f"--gcc-toolchain={target}", "-Iinclude", "-Llib", "-ltensorflow", "-Wl,-rpath,$ORIGIN/lib"]
    subprocess.run([*clang, EXAMPLES / "c/run_op.c", *flags, "-o", program], cwd=tmp_path, check=True)

    emulator = [qemu / "bin/qemu-execve-aarch64", "-L", qemu / triple / "sysroot"]
    runtime = f"LD_LIBRARY_PATH={next(target.glob('lib/gcc/*/*'))}"
    output = subprocess.check_output([*emulator, "-E", runtime, program, farm.client.download(op, tmp_path)], text=True)

    assert output == "TensorFlow 2.19.1: 3 3 4 4 5\n"


def test_the_tests_of_an_aarch64_op_run_under_qemu(farm):
    test = """import platform, tensorflow as tf
def test_it():
    assert platform.machine() == "aarch64"
    assert tf.load_op_library("./running_max.so").running_max([1, 3, 2]).numpy().tolist() == [1, 3, 3]
"""
    files = {"running_max.cc": RUNNING_MAX, "test_op.py": test}

    result = built(farm, files, platform="linux-aarch64", test_command="pytest", test_requires=["pytest"])

    test = result.artifacts[0].link_check.test
    assert (test.status, test.device) == ("passed", "qemu")


def test_the_tests_of_a_macos_op_are_not_run_and_the_report_says_so(farm):
    result = built(farm, {"op.c": "int f;"}, platform="macos-arm64", test_command="false", test_requires=["pytest"])

    test = result.artifacts[0].link_check.test
    assert (test.status, test.reason, test.device) == ("not-run", "a Linux worker cannot run macOS code", None)


@pytest.mark.parametrize(
    ("platform", "version"), [("macos-arm64", "2.19.1"), ("macos-arm64", "2.14"), ("macos-x86_64", "2.16")]
)
def test_a_macos_op_passes_the_link_check_and_says_that_it_was_not_loaded(farm, tmp_path, platform, version):
    op = built(farm, {"running_max.cc": RUNNING_MAX}, version, platform=platform).artifacts[0]

    assert (op.link_check.format, op.link_check.verdict) == ("Mach-O", "pass")
    assert op.link_check.load_test.status == "not-run"
    assert is_signed(farm.client.download(op, tmp_path))


def test_the_macos_archive_is_signed_and_finds_its_parts_wherever_it_lies(farm, tmp_path):
    report = unpacked_archive(farm, tmp_path, "macos-arm64")

    assert (report.verdict, report.soname) == ("pass", "@rpath/libtensorflow.2.dylib")
    assert report.search_paths == ["@loader_path"]
    for stem in ("libtensorflow", "libtensorflow_cc", "libtensorflow_framework"):
        assert (tmp_path / f"lib/{stem}.dylib").resolve().name == f"{stem}.2.19.1.dylib"
        assert is_signed(tmp_path / f"lib/{stem}.2.dylib")


def is_signed(library):
    commands = MachO(str(library), allow_unknown_load_commands=True).headers[0].commands
    return any(command.cmd == LC_CODE_SIGNATURE for command, _, _ in commands)

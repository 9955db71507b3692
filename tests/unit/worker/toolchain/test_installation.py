"""The driver as it is shipped to a sandbox, with Bazel's entry point."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.driver_configs import CPU, CUDA, in_order
from tffarm.model.flags import parse_flags
from tffarm_worker.bazel import compiler_wrapper
from tffarm_worker.toolchain.driver.compiler import Compiler
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.policy import compile_flags
from tffarm_worker.toolchain.installation import driver_files

ENTRY_POINT = Path(compiler_wrapper.__file__)
FLAGS = [
    *("-O3", "-std=c++11", "-fno-rtti", "-march=native", "-mavx2", "-D_GLIBCXX_USE_CXX11_ABI=0", "-UNDEBUG"),
    *("-DEIGEN_MAX_ALIGN_BYTES=64", "-fshort-enums", "-fPIE", '-DTEXT="a b"', "-Xclang", "-fno-rtti", "-lz"),
]


@pytest.fixture
def driver(recorders, tmp_path):
    """Run the shipped files with a Python that has no packages, and return the lines that they print."""
    for name, text in driver_files(recorders.config, ENTRY_POINT).items():
        (tmp_path / "driver" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "driver" / name).write_text(text)

    def run(*arguments):
        command = [sys.executable, "-IS", tmp_path / "driver", "nm", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stderr.splitlines()

    return run


def in_process(config, language, flags, **options):
    kept = compile_flags(flags, language, config, **options)
    compiler = Compiler(config=config, language=language, flags=kept, path_flags=["-fdebug-compilation-dir=."])
    return compiler, [f"warning: {override}" for override in kept.overrides]


@pytest.mark.parametrize("marker", [["-DTFFARM_TENSORFLOW"], []], ids=["with-tensorflow", "without"])
def test_each_flag_gets_the_same_verdict_from_the_program_as_in_process(driver, recorders, marker):
    flags = parse_flags([*marker, *FLAGS])
    compiler, warnings = in_process(recorders.config, "c++", flags, uses_tensorflow=bool(marker))

    assert driver(*marker, *FLAGS, "-c", "a.cc") == warnings
    assert recorders.response_file("clang") == compiler.command(["-c", "a.cc"])[1:]
    assert len(warnings) == (7 if marker else 3)


def test_each_of_nvccs_flags_gets_the_same_verdict_too(driver, recorders):
    words = ["-arch", "sm_37", "--use_fast_math", "-Xcompiler", "-fno-rtti,-mavx2", "-DTFFARM_TENSORFLOW"]
    compiler, warnings = in_process(recorders.config, "cuda", parse_flags(["--ftz=true", *words], nvcc=True))

    printed = driver("-nvcc_options=ftz=true", *(f"-nvcc_flag={word}" for word in words[:-1]), words[-1], "-c", "a.cu")

    *expected, _ = compiler.nvcc_command("", [])
    assert (printed, len(printed)) == (warnings, 2)
    assert recorders.arguments("nvcc")[: len(expected) - 1] == expected[1:]
    assert recorders.response_file("nvcc") == compiler.nvcc_host_flags


def test_bazels_files_of_arguments_are_read_by_line_and_others_as_a_shell_would(driver, recorders, tmp_path):
    (tmp_path / "op.so-2.params").write_text("-shared\nit's here.o\n")
    (tmp_path / "more").write_text("'a b.o' c.o")

    driver("@op.so-2.params", "@more")

    assert in_order(recorders.response_file("clang"), "-shared", "it's here.o", "a b.o", "c.o")


def test_the_shipped_files_import_only_each_other_and_the_standard_library():
    files = {name: text for name, text in driver_files(CPU, ENTRY_POINT).items() if name.endswith(".py")}
    shipped = {name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in files}
    imported = set()
    for node in (node for text in files.values() for node in ast.walk(ast.parse(text))):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module)

    assert "tffarm.model.flags" in imported
    assert {name for name in imported - shipped if name.partition(".")[0] not in sys.stdlib_module_names} == set()


@pytest.mark.parametrize("config", [CPU, CUDA])
def test_a_configuration_is_read_back_as_it_was_written(config):
    read = DriverConfig.from_json(config.to_json())

    assert (read.clang.platform.system, read.cuda, read.abi) == (config.clang.platform.system, config.cuda, config.abi)
    assert read.to_json() == config.to_json()

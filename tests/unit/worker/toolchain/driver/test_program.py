from dataclasses import replace

import pytest

from tests.harness.driver_configs import in_order
from tffarm_worker.toolchain.driver.program import run_driver


def test_a_build_tool_chooses_its_own_outputs(recorders, capsys):
    status = run_driver(recorders.config, ["-MD", "-MF", "a.d", "-c", "-o", "a.o", "a.cc"])

    assert (status, capsys.readouterr().err) == (0, "")
    assert recorders.response_file("clang")[-7:] == ["-MD", "-MF", "a.d", "-o", "a.o", "-c", "a.cc"]


def test_an_unknown_option_keeps_its_value(recorders):
    run_driver(recorders.config, ["-iwithprefix", "folder", "-frandom-seed=a.o", '-DEMPTY=""', "-c", "a.cc"])

    assert '-iwithprefix folder -frandom-seed=a.o -DEMPTY=""' in " ".join(recorders.response_file("clang"))


@pytest.mark.parametrize(
    ("line", "language"),
    [
        ("a.c", "c"),
        ("a.S", "assembler-with-cpp"),
        ("a.asm", "assembler"),
        ("a.inc", "c++"),
        ("a.cu.cc", "c++"),
        ("-x c -xc++ a.c", "c++"),
        ("-x c++-header a.h", "c++-header"),
    ],
)
def test_the_last_x_or_else_the_suffix_gives_the_language(recorders, line, language):
    run_driver(replace(recorders.config, cuda=None), ["-c", *line.split()])

    command = recorders.response_file("clang")
    assert (command[-4:-2], "-std=c++17" in command) == (["-x", language], "c++" in language)


@pytest.mark.parametrize("line", ["a.cu", "a.cu.cc", "-x cuda a.cc"])
def test_a_cuda_file_goes_to_nvcc(recorders, line):
    run_driver(recorders.config, ["-c", *line.split(), "-o", "a.o"], nvcc_arguments=["-dc"])

    assert in_order(recorders.arguments("nvcc"), "-rdc=true", "-o", "a.o", "tffarm_prelude.h", "cu", line.split()[-1])


@pytest.mark.parametrize(
    ("line", "message"),
    [("-c a.cu", "a.cu is CUDA"), ("-c -O2", "no file to compile"), ("-c a.cc -I", "-I needs a value")],
)
def test_a_command_that_cannot_work_fails_with_its_reason(recorders, capsys, line, message):
    assert run_driver(replace(recorders.config, cuda=None), line.split()) == 1
    assert message in capsys.readouterr().err


def test_the_status_is_the_compilers(recorders):
    config = replace(recorders.config, clang=replace(recorders.config.clang, program="false"))

    assert [run_driver(config, line) for line in (["-c", "a.cc"], ["a.o"])] == [1, 1]


@pytest.mark.parametrize(("kind", "cxx"), [("-shared", "/old/libstdc++.so.6"), ("-pie", "/gcc/libstdc++.so.6")])
def test_tensorflow_is_linked_last_wherever_it_was_named(recorders, kind, cxx):
    run_driver(recorders.config, [kind, "-ltensorflow_framework", "-lstdc++", "a.o"])

    command = recorders.response_file("clang")
    assert in_order(command, kind, "a.o", cxx, "-l:libtensorflow_framework.so.2")
    assert {"-ltensorflow_framework", "-lstdc++", "-l:libtensorflow_cc.so.2"}.isdisjoint(command)


@pytest.mark.parametrize("line", ["-c a.cc --sysroot /root", "-c a.cc -include-pch a.pch", "a.cc -B /bin -c"])
def test_an_unknown_options_value_after_the_source_is_not_taken_for_it(recorders, line):
    run_driver(recorders.config, line.split())

    assert recorders.response_file("clang")[-2:] == ["-c", "a.cc"]


@pytest.mark.parametrize(
    ("version", "runs"),
    [
        ("10.1", ["-M -o a.d -x cu a.cu", "-o a.o -x cu -c a.cu"]),
        ("10.2", ["-MD -MF a.d -o a.o -x cu -c a.cu"]),
    ],
)
def test_an_nvcc_that_lacks_md_lists_the_headers_in_a_run_of_its_own(recorders, tmp_path, version, runs):
    (tmp_path / "nvcc").write_text('#!/bin/sh\necho "$@" >> "$0.runs"\n')
    config = replace(recorders.config, cuda=replace(recorders.config.cuda, version=version))

    assert run_driver(config, ["-MD", "-MF", "a.d", "-c", "a.cu", "-o", "a.o"]) == 0

    lines = (tmp_path / "nvcc.runs").read_text().replace("-include tffarm_prelude.h ", "").splitlines()
    assert [line.partition("-Xcompiler=@")[2].partition(" ")[2] for line in lines] == runs

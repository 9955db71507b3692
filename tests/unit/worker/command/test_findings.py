import pytest

from tffarm_worker.command.findings import causes


@pytest.mark.parametrize(
    ("output", "program", "fix"),
    [
        ("bash: line 1: bazel: command not found", "bazel", "`packages`"),
        ("make[1]: nvcc: No such file or directory", "nvcc", "`cuda`"),
        ("a.sh: line 2: /opt/cuda/bin/nvcc: No such file or directory", "/opt/cuda/bin/nvcc", "`cuda`"),
        ("CMake Error: Failed to find nvcc.", "nvcc", "`cuda`"),
        ("/usr/bin/env: 'python2': No such file or directory", "python2", "python3"),
        ("bash: line 1: ./a.py: cannot execute: required file not found", "./a.py", "`#!`"),
        ("a.sh: line 3: sudo: command not found", "sudo", "no root user"),
    ],
)
def test_a_missing_program_is_named_with_its_remedy(output, program, fix):
    (finding,) = causes(f"Building\n{output}\n", has_cuda=False)

    assert f"calls {program}," in finding.message
    assert fix in finding.fix


@pytest.mark.parametrize(
    "output",
    [
        "a.c:1:10: fatal error: b.h: No such file or directory",
        "rm: cannot remove 'a.so': No such file or directory",
        "a.sh: line 2: cd: build: No such file or directory",
        "Makefile:3: a.d: No such file or directory",
    ],
)
def test_a_missing_file_is_no_missing_program(output):
    assert list(causes(output, has_cuda=False)) == []

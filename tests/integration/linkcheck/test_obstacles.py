"""A file with a library's name, ahead of that library on the search path. glibc is asked which ones it passes over."""

import os
import sys

import pytest

from tests.harness.binaries import CALLS_F, DEFINES_F, LINUX, check_in, only_error, run
from tffarm.linkcheck.check import check_binary

NAME = "first/libf.so"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 15000\n"


def edited(edit):
    return lambda make: make.path(NAME).write_bytes(edit(make.path("second/libf.so").read_bytes()))


def for_machine(target, *flags):
    return lambda make: make.cross(NAME, DEFINES_F, target, *flags)


STOPS = {
    "Git LFS pointer": lambda make: make.write(NAME, POINTER),
    "empty": lambda make: make.write(NAME, ""),
    "linker script": lambda make: make.write(NAME, "/* GNU ld script */\nINPUT(libf.so.1)\n"),
    "folder": lambda make: make.path(NAME).mkdir(),
    "link to itself": lambda make: make.path(NAME).symlink_to("libf.so"),
    "half a header": edited(lambda data: data[:32]),
    "half a header of 32 bits": edited(lambda data: data[:4] + b"\1" + data[5:32]),
    "only a header": edited(lambda data: data[:64]),
    "for FreeBSD": edited(lambda data: data[:7] + b"\x09" + data[8:]),
    "object": lambda make: make.gcc(NAME, DEFINES_F, "-c"),
    "program": lambda make: make.gcc(NAME, DEFINES_F + "int main() {}", "-pie", "-rdynamic"),
    "Mach-O": lambda make: make.dylib(NAME, DEFINES_F),
}
PASSED_OVER = {
    "broken link": lambda make: make.path(NAME).symlink_to("nowhere"),
    "32 bits": for_machine("i686-linux-gnu", "-shared"),
    "another machine": for_machine("aarch64-linux-gnu", "-shared"),
    "object for another machine": for_machine("aarch64-linux-gnu", "-c"),
}


def loads(op, **variables):
    program = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
    return run(sys.executable, "-S", "-c", program, op, env=os.environ | variables).returncode == 0


@pytest.mark.parametrize("kind", STOPS | PASSED_OVER)
def test_the_search_ends_where_glibcs_does(make, kind):
    library = make.library("second/libf.so", DEFINES_F)
    op = make.library("op.so", CALLS_F, library, "-Wl,-rpath,$ORIGIN/first:$ORIGIN/second")
    (STOPS | PASSED_OVER)[kind](make)

    report = check_binary(op, LINUX)

    assert (report.verdict == "pass") == loads(op) == (kind in PASSED_OVER)
    if kind in STOPS:
        assert "comes to $ORIGIN/first/libf.so" in only_error(report, "library-not-found").message


@pytest.mark.parametrize(("tag", "passes"), [("--enable-new-dtags", False), ("--disable-new-dtags", True)])
def test_a_pointer_on_the_library_path_comes_before_runpath_and_after_rpath(make, monkeypatch, tag, passes):
    op = make.library("op.so", CALLS_F, make.library("second/libf.so", DEFINES_F), f"-Wl,{tag},-rpath,$ORIGIN/second")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(make.write(NAME, POINTER).parent))

    report = check_in(make.folder, op)

    assert (report.verdict == "pass") == loads(op) == passes
    assert passes or "Run `git lfs pull`" in report.findings[0].message


def test_a_pointer_also_hides_a_library_that_the_system_is_assumed_to_have(make):
    op = make.library("op.so", "", "-lstdc++", "-Wl,-rpath,$ORIGIN")
    make.write("libstdc++.so.6", POINTER)

    assert not loads(op)
    only_error(check_binary(op, LINUX), "library-not-found")

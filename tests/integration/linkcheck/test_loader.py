"""The dry run finds what the loader finds. On Linux the real one is asked too."""

import struct

import pytest

from tests.harness.binaries import (
    CALLS_F,
    DEFINES_F,
    LINUX,
    MACOS,
    ORIGIN,
    assert_passes,
    check_in,
    lacking,
    ldd,
    only_error,
)
from tests.harness.published import against, framework
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.target import Against

NOTHING = (set(), set())
FIXUPS = pytest.mark.parametrize("fixups", ["-Wl,-fixup_chains", "-Wl,-no_fixup_chains"])
LOADER_PATH = "-Wl,-rpath,@loader_path"


def lacks(path):
    found = lacking(check_binary(path, LINUX))
    assert found == ldd(path)
    return found


@pytest.mark.parametrize(("tag", "missing"), [("--disable-new-dtags", set()), ("--enable-new-dtags", {"libf.so"})])
def test_rpath_is_inherited_and_runpath_is_not(make, tag, missing):
    middle = make.library("lib/libg.so", CALLS_F, make.library("lib/libf.so", DEFINES_F))
    assert lacks(make.library("op.so", "", middle, f"-Wl,{tag},-rpath,${{ORIGIN}}/lib")) == (set(), missing)


def test_a_library_that_is_loaded_already_is_not_searched_for(make):
    inner = make.library("lib/libf.so", DEFINES_F)
    assert (
        lacks(make.library("op.so", "", make.library("lib/libg.so", CALLS_F, inner), inner, ORIGIN + "/lib")) == NOTHING
    )


def test_libraries_may_need_each_other(make):
    other = make.library("libg.so", CALLS_F, make.library("libf.so", DEFINES_F), ORIGIN)
    assert lacks(make.library("libf.so", DEFINES_F, other, ORIGIN)) == NOTHING


def test_a_library_for_another_processor_is_passed_over(make):
    make.cross("arm/libf.so", DEFINES_F, "aarch64-linux-gnu", "-shared")
    op = make.library("op.so", CALLS_F, make.library("libf.so", DEFINES_F), "-Wl,-rpath,$ORIGIN/arm:$ORIGIN")
    assert lacks(op) == NOTHING


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_only_exported_symbols_are_found_through_either_hash_table(make, style):
    many = "".join(f"int f{n}(void) {{ return {n}; }}" for n in range(200))
    hidden = '__attribute__((visibility("hidden"))) ' + DEFINES_F
    library = make.library("libf.so", many + hidden, f"-Wl,--hash-style={style}")
    calls = "".join(f"int f{n}(void); void *p{n} = f{n};" for n in range(201))
    assert lacks(make.library("op.so", calls + CALLS_F, library, ORIGIN)) == ({"f", "f200"}, set())


def test_a_weak_symbol_may_stay_undefined(make):
    assert lacks(make.library("op.so", "__attribute__((weak)) " + CALLS_F)) == NOTHING


def test_a_symbol_must_have_the_version_that_was_linked(make):
    op = make.library("op.so", CALLS_F, make.versioned("libf.so", DEFINES_F, "F_2"), ORIGIN)
    make.write("two.map", "F_1 { global: f; }; F_2 { global: h; };")
    make.library("libf.so", DEFINES_F + "int h;", "-Wl,--version-script=two.map")
    assert lacks(op) == ({"f"}, set())


def test_a_file_without_sections_is_read_as_the_loader_reads_it(make):
    op = make.library("op.so", CALLS_F)
    data = bytearray(op.read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    op.write_bytes(data)
    assert lacks(op) == ({"f"}, set())


def test_a_program_finds_libraries_from_its_real_folder(make):
    program = make.gcc(
        "app/main", "int f(void); int main() { return f(); }", make.library("app/libf.so", DEFINES_F), ORIGIN
    )
    make.path("bin/main").symlink_to(program)
    assert_passes(check_binary(make.path("bin/main"), LINUX))


def test_an_absolute_run_path_counts_only_for_a_real_place(make):
    op = make.library("op.so", CALLS_F, make.library("lib2/libf.so", DEFINES_F), f"-Wl,-rpath,{make.path('lib2')}")
    assert "the machine that built it" in only_error(check_binary(op, LINUX), "library-not-found").message
    assert_passes(check_in(make.folder, op))


def test_a_python_extension_has_the_interpreters_symbols(make):
    source = "int PyErr_Occurred(void); double sin(double); double f(double x) { return sin(x) + PyErr_Occurred(); }"
    assert_passes(check_binary(make.library("module.so", source), LINUX))


@pytest.mark.parametrize("way_out", ["run path", "link"])
def test_a_confined_binary_learns_nothing_of_files_outside(make, way_out):
    secret = make.library("libf.so", DEFINES_F, make.library("libsecret.so", ""))
    make.library("libf.so.2", DEFINES_F)
    op = make.library("upload/op.so", CALLS_F, secret, ORIGIN + ("/.." if way_out == "run path" else ""))
    if way_out == "link":
        make.path("upload/libf.so").symlink_to(secret)
    assert "libsecret.so" in check_binary(op, LINUX).model_dump_json()
    confined = check_binary(op, LINUX, confine_to=op.parent)
    secret.unlink()
    make.path("libf.so.2").unlink()
    assert confined == check_binary(op, LINUX, confine_to=op.parent)


@FIXUPS
def test_a_two_level_look_up_goes_only_to_the_library_that_was_linked(make, fixups):
    libraries = [make.dylib("libf.dylib", DEFINES_F), make.dylib("libother.dylib", "int other;")]
    two_level = make.dylib("op.dylib", CALLS_F, *libraries, LOADER_PATH, fixups)
    flat = make.dylib("flat.dylib", CALLS_F, *libraries, LOADER_PATH, fixups, "-Wl,-flat_namespace")
    assert_passes(check_binary(two_level, MACOS))
    make.dylib("libf.dylib", "int other;")
    make.dylib("libother.dylib", DEFINES_F)
    assert (
        "It was in @rpath/libf.dylib at link time"
        in only_error(check_binary(two_level, MACOS), "undefined-symbol").message
    )
    assert_passes(check_binary(flat, MACOS))


@FIXUPS
def test_a_weak_dylib_may_be_absent(make, fixups):
    op = make.dylib("op.dylib", CALLS_F, "-weak_library", make.dylib("gone/libf.dylib", DEFINES_F), fixups)
    assert_passes(check_binary(op, MACOS))


def test_a_symbol_is_found_through_a_reexport(make):
    inner = make.dylib("libf.dylib", DEFINES_F, "-install_name", "@loader_path/libf.dylib")
    umbrella = make.dylib("libumbrella.dylib", "", f"-Wl,-reexport_library,{inner}", LOADER_PATH)
    assert_passes(check_binary(make.dylib("op.dylib", CALLS_F, umbrella, LOADER_PATH), MACOS))


def test_executable_path_serves_a_program_but_not_a_lone_library(make):
    flags = [make.dylib("libf.dylib", DEFINES_F), "-Wl,-rpath,@executable_path"]
    assert_passes(check_binary(make.macho("main", "int f(void); int main() { return f(); }", *flags), MACOS))
    only_error(check_binary(make.dylib("op.dylib", CALLS_F, *flags), MACOS), "library-not-found")


def test_a_universal_file_is_checked_in_the_slice_of_the_target(make):
    good = make.dylib("arm", DEFINES_F).read_bytes()
    bad = make.dylib("intel", CALLS_F, "-Wl,-undefined,dynamic_lookup", target="x86_64-apple-macos13").read_bytes()
    header = struct.pack(
        ">12I", 0xCAFEBABE, 2, 0x1000007, 3, 1 << 14, len(bad), 14, 0x100000C, 0, 1 << 16, len(good), 14
    )
    make.path("op.dylib").write_bytes((header.ljust(1 << 14, b"\0") + bad).ljust(1 << 16, b"\0") + good)
    assert_passes(check_binary(make.path("op.dylib"), MACOS))
    only_error(check_binary(make.path("op.dylib"), Against.standalone(platform="macos-x86_64")), "undefined-symbol")


def test_a_name_that_apples_linker_ends_with_an_empty_edge_is_found(make):
    release = framework("tensorflow-macos", "2.15.0", "macos-arm64")
    name = "_ZN10tensorflow15OpKernelContext13allocate_tempENS_8DataTypeERKNS_11TensorShapeEPNS_6TensorE"
    op = make.dylib("op.dylib", f"extern char {name}; void *p = &{name};", release.framework, "-Wl,-U,_" + name)
    report = check_binary(op, against(release, "macos-arm64"))
    assert_passes(report)
    assert report.dependencies[0].provider == "tensorflow"

from dataclasses import replace

import pytest

from tests.harness.driver_configs import CPU, CUDA, GCC, in_order
from tffarm.platforms import Platform
from tffarm_worker.toolchain.driver.linker import LinkLine, shared_library_flags

FRAMEWORK = CPU.libraries.framework


def line(config=CPU, tensorflow=(FRAMEWORK,), has_old_cxx=True):
    return LinkLine(config=config, arguments=["op.o", "-lz"], tensorflow=tensorflow, has_old_cxx=has_old_cxx)


def test_tensorflow_follows_everything_of_which_it_has_a_copy():
    command = line(replace(CUDA, library_dirs=["/zlib"])).command

    runtimes = ["-lcudart_static", *CPU.libraries.old_cxx]
    assert in_order(command, "op.o", "-lz", "-L/zlib", "-Wl,--as-needed", *runtimes, "-l:libtensorflow_framework.so.2")
    assert {"-L/tf", "--stamp"} <= set(command)


def test_a_link_without_tensorflow_or_cuda_names_neither():
    command = line(tensorflow=[]).command

    assert [word for word in command if "tensorflow" in word or "cuda" in word or word == "--stamp"] == []


def test_a_program_gets_the_whole_cxx_library_and_a_run_path():
    command = line(replace(CPU, run_path=["/root/lib"]), has_old_cxx=False).command

    assert {"/gcc/libstdc++.so.6", "-Wl,-rpath,/root/lib"} <= set(command)
    assert set(CPU.libraries.old_cxx).isdisjoint(command)


@pytest.mark.parametrize(
    ("member", "runtimes"),
    [
        ("fs_path.o", ["/old/libstdc++.so.6"]),
        ("locale_init.o", ["/old/libstdc++.so.6", "/gcc/libstdc++.so.6"]),
        ("cxx11-locale-inst.o", ["/old/libstdc++.so.6", "/gcc/libstdc++.so.6"]),
    ],
)
def test_a_library_is_linked_again_only_if_it_would_get_its_own_copy_of_the_processs_state(member, runtimes):
    linked = []

    def run(command):
        linked.extend(word for word in command if word.endswith("libstdc++.so.6"))
        return linked[-1], f"op.o\t/gcc/libstdc++.a({member})\tsymbol\n"

    result = line().run(run)

    assert (linked, result.outcome, result.raised_floor) == (runtimes, runtimes[-1], len(runtimes) == 2)


def test_a_macos_link_is_signed_and_has_no_flag_of_elf():
    config = replace(CPU, clang=replace(CPU.clang, platform=Platform.MACOS_ARM64))

    words = line(config).command[len(config.clang.link) :]

    assert words == ["-Wl,-adhoc_codesign", "op.o", "-lz", *CPU.libraries.old_cxx, FRAMEWORK, "--stamp"]


@pytest.mark.parametrize(
    ("platform", "name", "strict", "lenient"),
    [
        (Platform.LINUX_AARCH64, "-Wl,-soname,op.so,-rpath,$ORIGIN", {"-Wl,-z,defs"}, set()),
        (Platform.MACOS_X86_64, "@rpath/op.so", set(), {"-Wl,-undefined,dynamic_lookup"}),
    ],
)
def test_a_shared_library_has_its_name_and_no_undefined_symbol_unless_allowed(platform, name, strict, lenient):
    usual, allowing = (set(shared_library_flags(platform, "op.so", allow_undefined=allow)) for allow in (False, True))

    assert (name in usual, usual - allowing, allowing - usual) == (True, strict, lenient)


def test_clang_links_gccs_objects_without_the_flags_that_only_gcc_knows():
    arguments = ["-fipa-pta", "--param", "a=1", "-mno-push-args", "op.o", "-Wl,-z,now", "-pthread"]

    command = replace(line(GCC), arguments=arguments).command

    assert command[0] == "/clang"
    assert in_order(command, "op.o", "-Wl,-z", "-Wl,now", "-pthread", "/bridge.o", "-l:libtensorflow_framework.so.2")
    assert set(arguments[:4]).isdisjoint(command)

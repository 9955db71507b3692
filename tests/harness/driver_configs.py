"""Configurations of the compiler driver whose paths lead nowhere, for tests that only read its commands."""

from dataclasses import replace

from tffarm.platforms import Platform
from tffarm_worker.toolchain.driver.config import Abi, Caches, Clang, Cuda, DriverConfig, Gcc, Libraries

CPU = DriverConfig(
    clang=Clang(platform=Platform.LINUX_X86_64, program="/clang", target_flags=["--target=linux"], linker="/lld"),
    cuda=None,
    abi=Abi(standard=17, cxx11_abi=True, mangles_as_clang_18=True, has_gcc_4_functions=False),
    libraries=Libraries(
        old_cxx=["/old/libstdc++.so.6", "/gcc/libstdc++.a"],
        whole_cxx=["/gcc/libstdc++.so.6"],
        framework="/tf/libtensorflow_framework.so.2",
        runtime="/tf/libtensorflow_cc.so.2",
        stamp_flags=["--stamp"],
    ),
    caches=Caches(fixed_dirs=["/tools/"], header_prefix="/tools/headers/"),
    tensorflow_include_dirs=["/tf/include"],
    path_flags=["-ffile-prefix-map=/tools=tools"],
)
GCC = replace(CPU, gcc=Gcc(program="/gcc", bridge="/bridge.o"))
CUDA = replace(
    CPU,
    cuda=Cuda(
        version="12.4",
        is_in_image=False,
        compiler="nvcc",
        architectures=["sm_80"],
        ptx="sm_80",
        programs="/cuda/bin",
        home="/cuda",
        library_dir="/cuda/lib",
        header_flags=["-isystem", "/cuda/include"],
        host_compiler="/clang",
        host_is_clang=True,
    ),
)


def with_abi(config, **changes):
    return replace(config, abi=replace(config.abi, **changes))


def with_cuda(**changes):
    return replace(CUDA, cuda=replace(CUDA.cuda, **changes))


def in_order(command, *words):
    """Return whether the command has all these words, in this order."""
    remaining = iter(command)
    return all(word in remaining for word in words)

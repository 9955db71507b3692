"""Compiling one source for a project's own build system."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from tffarm.model.flags import Flag
from tffarm_worker.command.wrapper.call import Call
from tffarm_worker.command.wrapper.invocation import Source
from tffarm_worker.command.wrapper.paths import names_tensorflow
from tffarm_worker.toolchain.driver.caches.calls import Completed
from tffarm_worker.toolchain.driver.compiler import Compiler
from tffarm_worker.toolchain.driver.config import CUDA_DEFINE, GOOGLE_CUDA, DriverConfig
from tffarm_worker.toolchain.driver.policy import Override, compile_flags
from tffarm_worker.toolchain.driver.program import compile_file, language_named

_HEADER_NOT_FOUND = re.compile(rb"fatal error: (?:'.*' file not found|.*: No such file or directory)")
_UNKNOWN_FLAG = re.compile(rb"error: unknown argument:? '([^']+)'")
# What is the link's, or what the driver has seen to: every compiler that -ccbin could name is the farm's.
_NOT_FOR_COMPILING = ("-ccbin", "-lib", "-link", "-dlink", "-nodlink", "-cudart", "-t", "-static", "-static-libstdc++")
_FOR_ONE_GPU = ("-E", "-ptx", "-cubin")
# gcc let these pass until version 14.
_OLD_C = ("implicit-function-declaration", "implicit-int", "int-conversion", "incompatible-function-pointer-types")


def compile_source(call: Call, flags: Sequence[Flag], source: Source, output: str | None) -> int:
    """Compile a file, and again where its errors show what to change. Return the exit status.

    A file that needs none of TensorFlow's headers keeps its own C++ standard and asserts.
    """
    language = language_named(source.path, source.language, has_cuda=call.config.cuda is not None)
    uses_tensorflow = language == "cuda" or names_tensorflow(call.invocation.flags)
    flags = _prepare(call, flags, language)
    if output:
        flags.append(Flag("compiler", "-o", output))
    # A probe is quick, and is the same in many projects. A hit would make a build private for no gain.
    caches = replace(call.config.caches, socket=None) if call.is_probe else call.config.caches
    config = first = replace(call.config, caches=caches)
    while True:
        result, overrides = _attempt(call, config, flags, source, uses_tensorflow)
        if not result.returncode or call.is_probe:
            break
        names = {name.decode(errors="replace") for name in _UNKNOWN_FLAG.findall(result.stderr)}
        unknown = [flag for flag in flags if str(flag) in names]
        if unknown:
            for flag in unknown:
                call.override(Override(flag, 'clang lacks it, and compiles unless `compiler` is "gcc"'))
            flags = [flag for flag in flags if flag not in unknown]
        elif not uses_tensorflow and _HEADER_NOT_FOUND.search(result.stderr):
            uses_tensorflow = True
        elif language == "cuda" and config is first and (lockstep := _in_lockstep(config, result.stderr)):
            print(f"Compiling {source.path} again, with each warp's threads in lockstep as on Pascal", file=sys.stderr)
            config = lockstep
        else:
            break
    for override in overrides:
        call.override(override)
    return call.finish("compiled", source.path, result)


def _prepare(call: Call, given: Sequence[Flag], language: str) -> list[Flag]:
    # Old C defines variables in its headers, which gcc merged until version 10. AddressSanitizer cannot guard those.
    flags = [Flag("compiler", "-fcommon")] if language == "c" and not call.invocation.has("-fsanitize") else []
    if language == "c" and not call.config.gcc:
        flags += [Flag("compiler", "-Wno-error", warning) for warning in _OLD_C]
    # A project may build a library for the CPU beside the one for the GPU.
    asks_for_cuda = any(flag.name == "-D" and flag.value in (GOOGLE_CUDA, CUDA_DEFINE) for flag in given)
    if call.config.cuda and language != "cuda" and not asks_for_cuda:
        flags.append(Flag("compiler", "-U", GOOGLE_CUDA))
    for flag in given:
        if flag.name == "-Werror" and (flag.value is None or flag.tool == "nvcc") and not call.is_probe:
            call.override(Override(flag, "the farm's compiler warns of other things than the project's did"))
        elif flag.name not in _NOT_FOR_COMPILING and flag != Flag("nvcc", "-v"):
            flags.append(flag)
    return flags


def _in_lockstep(config: DriverConfig, errors: bytes) -> DriverConfig | None:
    compiler = Compiler(config=config, language="cuda", flags=compile_flags([], "cuda", config))
    lockstep = compiler.in_lockstep(errors.decode(errors="replace"))
    return lockstep.config if lockstep else None


def _attempt(
    call: Call, config: DriverConfig, flags: Sequence[Flag], source: Source, uses_tensorflow: bool
) -> tuple[Completed, list[Override]]:
    config = _for_one_gpu(config) if call.invocation.has(*_FOR_ONE_GPU) else config
    # CMake names every source by its whole path, which __FILE__ and debugging information would repeat.
    path_flags = [f"-ffile-prefix-map={call.layout.sources}/="]
    return compile_file(config, flags, source.path, source.language, uses_tensorflow, path_flags)


def _for_one_gpu(config: DriverConfig) -> DriverConfig:
    cuda = config.cuda
    return replace(config, cuda=replace(cuda, architectures=[cuda.ptx])) if cuda else config

"""The driver as a program in the sandbox, which a build tool calls as it would call gcc."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tffarm.errors import InvalidInputError
from tffarm.model.flags import LANGUAGES_AFTER_X, Flag, is_relocatable, parse_flags, words_of
from tffarm.sources.file_names import Language, language_of
from tffarm_worker.toolchain.driver.caches.calls import Completed, can_use_caches, compile_with_caches
from tffarm_worker.toolchain.driver.compiler import NVCC_PRELUDE, RELATIVE_DEBUG_INFO, Compiler
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.links import Linker
from tffarm_worker.toolchain.driver.policy import OUTPUT_FLAGS, Override, compile_flags, link_flags
from tffarm_worker.toolchain.driver.processes import capture, pass_on, temporary_response_file, with_response_file

CONFIG_FILE = "config.json"
"""The name of the driver's configuration, which lies beside its entry point."""

_FIRST_NVCC_WITH_MD = (10, 2)
"""An older one lists a file's headers only in a run of its own."""
_NVCC_STAGES = ("-ptx", "-cubin", "-fatbin")


def run_driver(
    config: DriverConfig,
    arguments: Sequence[str],
    *,
    nvcc_arguments: Sequence[str] = (),
    uses_tensorflow: bool = True,
    nm: str = "nm",
) -> int:
    """Compile one file if `arguments` have `-c`, or else link. Return the exit status.

    `nvcc_arguments` are spelled for nvcc, and apply only to a CUDA file. `uses_tensorflow` is false for a file that is
    known to include none of TensorFlow's headers.
    """
    try:
        flags = parse_flags(arguments)
        if Flag("compiler", "-c") in flags:
            return _compile(config, flags, nvcc_arguments, uses_tensorflow)
        return _link(config, flags, nm)
    except (InvalidInputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def read_response_file(path: str) -> list[str]:
    """Return the words of an `@file`."""
    return shlex.split(Path(path).read_text("utf-8", "surrogateescape"))


def compile_file(
    config: DriverConfig,
    flags: Sequence[Flag],
    source: str,
    named: str,
    uses_tensorflow: bool,
    path_flags: Sequence[str] = (),
) -> tuple[Completed, list[Override]]:
    """Compile a file, and return how that went and which flags were overridden. `named` is the value of its `-x`."""
    # Unlike the worker, a build tool chooses the outputs itself.
    chosen = (*OUTPUT_FLAGS, *_NVCC_STAGES)
    outputs = [flag for flag in flags if flag.name in chosen]
    flags = [flag for flag in flags if flag.name not in chosen]
    language = language_named(source, named, has_cuda=config.cuda is not None)
    compiler = Compiler(
        config=config,
        language=language,
        flags=compile_flags(flags, language, config, uses_tensorflow=uses_tensorflow),
        path_flags=[*path_flags, RELATIVE_DEBUG_INFO],
        is_relocatable=is_relocatable(flags),
    )
    # The compiler also knows languages that the driver does not, such as c++-header.
    other_language = [] if named in LANGUAGES_AFTER_X else ["-x", named]

    def run(words: list[str]) -> Completed:
        if language != "cuda":
            with with_response_file(compiler.command([*words, *other_language, "-c", source])) as command:
                return capture(command)
        stage = [] if any(word in ("-E", "-M", "-MM", *_NVCC_STAGES) for word in words) else ["-c"]
        with temporary_response_file(compiler.nvcc_host_flags) as path:
            return capture(compiler.nvcc_command(path, [*words, "-include", NVCC_PRELUDE, "-x", "cu", *stage, source]))

    if not other_language and can_use_caches(compiler, source, outputs):
        return compile_with_caches(compiler, source, outputs, run), compiler.flags.overrides
    return run([word for flag in outputs for word in (flag.name, flag.value) if word]), compiler.flags.overrides


def _compile(config: DriverConfig, flags: list[Flag], nvcc_arguments: Sequence[str], uses_tensorflow: bool) -> int:
    source = _take_source(flags)
    named = next((flag.value or "" for flag in reversed(flags) if flag.name == "-x"), "none")
    if language_named(source, named, has_cuda=config.cuda is not None) == "cuda":
        flags = [*parse_flags(nvcc_arguments, nvcc=True), *flags]
        depfile = next((flag.value for flag in flags if flag.name == "-MF"), None)
        if depfile and config.cuda and config.cuda.release < _FIRST_NVCC_WITH_MD:
            flags = [flag for flag in flags if flag.name == "-o" or flag.name not in OUTPUT_FLAGS]
            listing = [*(flag for flag in flags if flag.name != "-o"), *parse_flags(["-M", "-o", depfile])]
            if status := pass_on(compile_file(config, listing, source, named, uses_tensorflow)[0]):
                return status
    completed, overrides = compile_file(config, flags, source, named, uses_tensorflow)
    _warn(overrides)
    return pass_on(completed)


def _take_source(flags: list[Flag]) -> str:
    """Remove and return the file to compile: the last word with a source's suffix, or else the last that is no option.

    Any other such word is the value of an option that the parser does not know.
    """
    words = [flag for flag in flags if flag.tool == "compiler" and (flag.name == "-" or flag.name[0] != "-")]
    if not words:
        raise InvalidInputError("There is no file to compile.")
    source = ([word for word in words if _language_by_suffix(word.name)] or words)[-1]
    flags[:] = [flag for flag in flags if flag is not source]
    return source.name


def _language_by_suffix(path: str) -> Language | None:
    # Clang and Bazel take .asm for the GNU assembler's. Among plain sources it is NASM's.
    return "assembler" if path.endswith(".asm") else language_of(path)


def language_named(source: str, named: str, *, has_cuda: bool) -> Language:
    """Return the language of a file, given the value of the last `-x`."""
    if named not in LANGUAGES_AFTER_X:
        return "c++" if "c++" in named else "c"
    language = LANGUAGES_AFTER_X[named] or _language_by_suffix(source) or "c++"
    if language != "cuda" or has_cuda:
        return language
    # By TensorFlow's convention, a .cu.cc file has `#if GOOGLE_CUDA` around its code.
    if named == "none" and source.endswith(".cu.cc"):
        return "c++"
    raise InvalidInputError(f'{source} is CUDA, and the request has no `cuda`. Set that to "auto" or a version.')


def _link(config: DriverConfig, flags: Sequence[Flag], nm: str) -> int:
    user = link_flags(flags)
    _warn(user.overrides)
    with TemporaryDirectory() as scratch:
        linker = Linker(
            config=config, nm=nm, arguments=words_of(user.kept), is_shared=user.is_shared, scratch=Path(scratch)
        )
        if user.uses_tensorflow:
            return pass_on(linker.run_with_what_it_needs([config.libraries.framework])[1])
        return pass_on(linker.run([]))


def _warn(overrides: Iterable[Override]) -> None:
    for override in overrides:
        print(f"warning: {override}", file=sys.stderr)

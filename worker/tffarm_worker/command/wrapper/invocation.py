"""Reading one command line of gcc's or nvcc's: what it asks for, its sources, and its other flags."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from tffarm.model.flags import Flag, parse_flags
from tffarm.sources.file_names import is_header, language_of
from tffarm_worker.toolchain.driver.program import read_response_file

Action = Literal["query", "compile", "link", "device-link", "archive"]

BEFORE_AN_OBJECT = ("-E", "-M", "-MM", "-S", "-fsyntax-only", "-ptx", "-cubin", "-fatbin")
"""With one of these, compiling stops early and writes something else."""

_SHORT_NAMES = {
    "--shared": "-shared",
    "--lib": "-lib",
    "--ptx": "-ptx",
    "--cubin": "-cubin",
    "--fatbin": "-fatbin",
    "--preprocess": "-E",
    "--verbose": "-v",
    "--device-w": "-c",
    "-dw": "-c",
    "--generate-dependencies": "-M",
    "--generate-nonsystem-dependencies": "-MM",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
}
# These only say where a machine has its compiler and C library, or where nvcc leaves its intermediate files.
_ABOUT_THE_MACHINE = re.compile(r"-B(?!symbolic|static|dynamic).+|(-Wl,)?--sysroot=.*|--?keep(-dir=.*)?|--machine=64")
_ABOUT_THE_MACHINE_WITH_A_VALUE = ("-B", "--sysroot", "--keep-dir", "-keep-dir", "--machine", "-m")
_OPTIONS_FILE = ("--options-file", "-optf")


@dataclass(frozen=True)
class Source:
    """A file to compile."""

    path: str
    language: str
    """What `-x` calls its language, or "none" if its suffix decides."""


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """One call of a compiler."""

    program: str
    """The path by which it was called."""
    sources: Sequence[Source]
    flags: Sequence[Flag]
    """All else in order, including objects and libraries, but for `-o` and `-x`."""
    output: str | None
    first_input: int
    """The number of flags before the first source or object."""

    @property
    def is_nvcc(self) -> bool:
        return _is_nvcc(self.program)

    @property
    def action(self) -> Action:
        if self.sources and self.has("-c", "-dc", *BEFORE_AN_OBJECT):
            return "compile"
        if not self.sources and not any(flag.tool == "linker" or is_operand(flag) for flag in self.flags):
            return "query"
        if self.has("-dlink"):
            return "device-link"
        return "archive" if self.has("-lib") else "link"

    def has(self, *names: str) -> bool:
        return any(flag.name in names for flag in self.flags)


def is_operand(flag: Flag) -> bool:
    """Return whether the flag is a word that is no option, nor a library or an object by its suffix."""
    return flag.name == "-" or (bool(flag.name) and not flag.name.startswith("-"))


def parse_invocation(program: str, arguments: Sequence[str]) -> Invocation:
    nvcc = _is_nvcc(program)
    parsed = parse_flags(_plain_words(iter(arguments)), nvcc=nvcc)
    # nvcc applies -x to every file, and gcc to those that follow it.
    language = next((flag.value or "" for flag in parsed if nvcc and flag.name == "-x"), "none")
    only_compiles = any(flag.name in ("-c", *BEFORE_AN_OBJECT) for flag in parsed)
    sources: list[Source] = []
    flags: list[Flag] = []
    output, first_input = None, None
    for flag in parsed:
        if first_input is None and (is_operand(flag) or not flag.name):
            first_input = len(flags)
        if flag.name == "-x":
            language = flag.value or "none"
        elif flag.name == "-o":
            output = flag.value
        elif not is_operand(flag):
            flags.append(flag)
        elif is_header(flag.name) and (nvcc or language == "none"):
            # make's $^ brings headers along, which only a command that has nothing else is meant to compile.
            if only_compiles and sum(map(is_operand, parsed)) == 1:
                sources.append(Source(flag.name, "cu" if nvcc else f"{_default_language(program)}-header"))
        elif language != "none" or language_of(flag.name):
            is_c = language == "none" and language_of(flag.name) == "c"
            sources.append(Source(flag.name, _default_language(program) if is_c else language))
        elif flag.name in ("-", "/dev/null"):
            sources.append(Source(flag.name, _default_language(program)))
        else:
            flags.append(flag)
    return Invocation(program=program, sources=sources, flags=flags, output=output, first_input=first_input or 0)


def _is_nvcc(program: str) -> bool:
    return PurePosixPath(program).name == "nvcc"


def _default_language(program: str) -> str:
    return "c++" if "++" in PurePosixPath(program).name else "c"


def _plain_words(words: Iterator[str]) -> Iterator[str]:
    """Yield the words with files of options expanded, and with one name for each option that the wrapper acts on."""
    for word in words:
        name, _, value = word.partition("=")
        if word.startswith("@"):
            yield from _plain_words(iter(read_response_file(word[1:])))
        elif name in _OPTIONS_FILE:
            for file in (value or next(words, "")).split(","):
                yield from _plain_words(iter(read_response_file(file)))
        elif word in _ABOUT_THE_MACHINE_WITH_A_VALUE:
            next(words, "")
        elif word in ("-Xlinker", "-Xcompiler", "-Xptxas", "-Xclang"):
            yield from (word, next(words, ""))
        elif not _ABOUT_THE_MACHINE.fullmatch(word):
            yield _SHORT_NAMES.get(word, word)

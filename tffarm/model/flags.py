"""The parser of users' flags, in gcc's spelling or nvcc's. It says what each flag is and which tool reads it.

The compiler driver runs this module in sandboxes, so it may import only what is shipped with the driver.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Literal, get_args

from tffarm.errors import InvalidInputError
from tffarm.sources.file_names import LIBRARY_FILE, Language

Tool = Literal["compiler", "nvcc", "linker"]
"""The tool that reads a flag. `compiler` is the host's, also where nvcc runs it."""

LINKER_WORD = "-Wl,"
"""The name of a flag whose value is one word of the linker's own command line."""
INPUT = ""
"""The name of a flag whose value is the path of a library or an object."""

LANGUAGES_AFTER_X: dict[str, Language | None] = {
    **{language: language for language in get_args(Language) if language != "nasm"},
    "cu": "cuda",
    "none": None,
}
"""The language that each value of `-x` chooses. None leaves it to the file's suffix."""
INCLUDE_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")
"""The flags that add a folder to the search for headers."""
NASM_FLAGS = ("-D", "-U", "-I")
"""The flags that reach NASM, which spells them as gcc does."""

# Options with a value that is the rest of the word or else the next word, and options that always take the next word.
_JOINED = ("-D", "-U", "-I", "-L", "-l", "-x", "-o", "-isystem", "-iquote", "-idirafter", "-MF", "-MT", "-MQ", "-T")
_SEPARATE = (
    *("-include", "-imacros", "-isysroot", "-Xclang", "-mllvm", "-Xassembler", "--param", "-MJ"),
    *("-target", "-arch", "-framework", "-undefined", "-install_name", "-rpath", "-force_load", "-z", "-u"),
)
_FOR_THE_LINKER = ("-l", "-L", "-T", "-z", "-u", "-s", "-rdynamic")
_LONG_NAMES = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-directory": "-I",
    "--include": "-include",
    "--library-directory": "-L",
    "--language": "-x",
    "--for-linker": "-Xlinker",
    "--std": "-std",
}

# nvcc has a short and a long name for every option. They differ by one dash, but for these.
_NVCC_SHORT_NAMES = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--library": "-l",
    "--library-path": "-L",
    "--output-file": "-o",
    "--output-directory": "-odir",
    "--optimize": "-O",
    "--debug": "-g",
    "--device-debug": "-G",
    "--generate-line-info": "-lineinfo",
    "--disable-warnings": "-w",
    "--compile": "-c",
    "--device-c": "-dc",
    "--device-link": "-dlink",
    "--dlink-time-opt": "-dlto",
    "--relocatable-device-code": "-rdc",
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
    "--ptxas-options": "-Xptxas",
    "--nvlink-options": "-Xnvlink",
    "--libdevice-directory": "-ldir",
    "--threads": "-t",
}
_NVCC_TAKES_A_VALUE = {
    *("-D", "-U", "-I", "-isystem", "-include", "-l", "-L", "-x", "-o", "-odir", "-O", "-std", "-t", "-MF", "-MT"),
    *("-iquote", "-idirafter"),
    *("-rdc", "-gencode", "-arch", "-code", "-ccbin", "-cudart", "-ldir", "-maxrregcount", "-default-stream"),
    *("-Xcompiler", "-Xlinker", "-Xptxas", "-Xnvlink", "-Xcudafe", "-Xfatbin"),
    *("-ftz", "-fmad", "-prec-div", "-prec-sqrt", "-Werror", "-diag-suppress"),
}
_NVCC_LISTS = ("-I", "-isystem", "-iquote", "-idirafter", "-include", "-l", "-L")
_NVCC_NAMES_NO_LIBRARY = ("-lineinfo", "-lto", "-ltoir", "-lib", "-link")
_NVCC_FORWARDS = re.compile(r"-[DUILl].+|-O(\d|s|fast)|-g|-f(no-)?openmp|-fPIC|-fpic|-pthread|-Wall|-Wextra|-Wl,.*")
# nvcc splits at commas and spaces, and users mean `-Wl,a,b` and `-fsanitize=a,b` to stay whole.
_NVCC_PART = re.compile(r"-W[lp],[^\s\"']+|-f[\w-]*sanitize[\w-]*=(?:[\w-]|,(?=\w))+|[^\s,\"']+")
# Any other name but `address` is one of UBSan's checks.
_REFUSED_SANITIZERS = {
    "memory|thread|dataflow": "it needs all code of the process built with it, TensorFlow and Python too",
    "leak": "Python and TensorFlow never free much of their memory, so their leaks would bury an op's",
    "(kernel-|hw).+|fuzzer.*|k?cfi.*|safe-stack|scudo|memtag.*": "the farm has no runtime for it",
}


@dataclass(frozen=True)
class Flag:
    """One option, under one name whichever way it was spelled: `-D`, `-std`, `-Wall`."""

    tool: Tool
    name: str
    value: str | None = None

    @property
    def words(self) -> list[str]:
        """The flag on its tool's command line. Linker flags are spelled for the compiler that runs the linker."""
        if self.value is None:
            return [self.name]
        if self.name == LINKER_WORD and ("," in self.value or not self.value):
            return ["-Xlinker", self.value]
        if self.tool != "nvcc" and self.name in _SEPARATE:
            return [self.name, self.value]
        if self.tool != "nvcc" and self.name in (*_JOINED, LINKER_WORD, INPUT):
            return [self.name + self.value]
        return [f"{self.name}={self.value}"]

    def __str__(self) -> str:
        return " ".join(self.words)


def words_of(flags: Iterable[Flag]) -> list[str]:
    return [word for flag in flags for word in flag.words]


class Supplied(Enum):
    """The kinds of library that every link gets without asking. Each value is a pattern of their names after `-l`."""

    TENSORFLOW = r"tensorflow_(framework|cc)(\.\d)?"
    RUNTIME = r"cudart(_static)?|cudadevrt|stdc\+\+|c\+\+"
    SYSTEM = r"c|m|dl|rt|pthread"


def supplied_library(name: str) -> Supplied | None:
    """Return the kind of a library that the farm links by itself, or None for any other."""
    return next((kind for kind in Supplied if re.fullmatch(kind.value, name)), None)


def library_name(flag: Flag) -> str:
    """Return the name of the library that a flag links, such as `z` for `-lz` and `-l:libz.so.1`. It is "" if none."""
    if flag.name != "-l":
        return ""
    return re.sub(r"^:lib(.+?)\.(so[.\d]*|dylib|a)$", r"\1", flag.value or "")


def is_relocatable(flags: Iterable[Flag]) -> bool:
    """Return whether the flags ask nvcc for relocatable device code."""
    return any(flag in (Flag("nvcc", "-dc"), Flag("nvcc", "-rdc", "true")) for flag in flags)


def sanitizer_runtimes(flags: Iterable[Flag]) -> list[str]:
    """Return the names for `-l` of the runtimes that the flags call for. Refuse a sanitizer that cannot work."""
    chosen: set[str] = set()
    trapping: set[str] = set()
    for flag in flags:
        names = set(filter(None, (flag.value or "").split(",")))
        if flag.name == "-fsanitize":
            chosen |= names
        elif flag.name == "-fno-sanitize":
            chosen = set() if "all" in names else chosen - names
        elif flag.name in ("-fsanitize-trap", "-fsanitize-undefined-trap-on-error"):
            trapping |= names or {"all"}
    if "address" in chosen:
        chosen -= {"leak", "pointer-compare", "pointer-subtract"}
    for name in sorted(chosen):
        if reason := next((why for names, why in _REFUSED_SANITIZERS.items() if re.fullmatch(names, name)), None):
            raise InvalidInputError(f"-fsanitize={name} cannot be used: {reason}. `address` and `undefined` can.")
    checks = set() if trapping & {"all", "undefined"} else chosen - trapping - {"address"}
    return [name for name, is_needed in (("asan", "address" in chosen), ("ubsan", checks)) if is_needed]


def split_words(entries: Iterable[str], read: Callable[[str], str]) -> list[str]:
    """Return the words of a request's list of flags. `read` gives the text of an `@file`.

    People paste `-gencode arch=...` from a Makefile as one entry. A define or a folder keeps its spaces and quotes.
    """
    words = []
    for entry in entries:
        for word in [entry] if re.match(r"-[DI](?!.* -)\S", entry) else _shell_words(entry):
            is_file = word.startswith("@") and not re.match("@(loader_path|rpath|executable_path)", word)
            words += _shell_words(read(word[1:])) if is_file else [word]
    return words


def parse_flags(words: Iterable[str], *, nvcc: bool = False) -> list[Flag]:
    """Return the flags that hold every one of the words. An unknown flag is left to the compiler, or to nvcc."""
    if not nvcc:
        return list(_join_linker_libraries(_gcc_flags(iter(words))))
    own: list[Flag] = []
    forwarded: list[str] = []
    for flag in _nvcc_flags(iter(words)):
        if (host_words := _forwarded(flag)) is None:
            own.append(flag)
        else:
            forwarded += host_words
    return own + parse_flags(forwarded)


def _gcc_flags(words: Iterator[str]) -> Iterator[Flag]:
    for word in words:
        name, value = _name_and_value(word)
        name = _LONG_NAMES.get(name, name)
        if word.startswith("-Wl,"):
            yield from (Flag("linker", LINKER_WORD, part) for part in word.split(",")[1:] if part)
        elif name == "-Xlinker":
            yield Flag("linker", LINKER_WORD, value or _next_word(word, words))
        elif word.startswith("-Wp,"):
            # Only here does -MD take its file's name without an -MF.
            yield from _gcc_flags(iter(re.sub(",(-MM?D),", r",\1,-MF,", word).split(",")[1:]))
        elif word.startswith("-Bsymbolic"):
            yield Flag("linker", LINKER_WORD, word)
        elif word == "-Xpreprocessor":
            continue  # The compiler reads the next word as its preprocessor would.
        elif joined := next((option for option in _JOINED if word.startswith(option)), None):
            yield _gcc_flag(joined, word.removeprefix(joined) or _next_word(word, words))
        elif name in (*_JOINED, *_SEPARATE, "-std"):
            yield _gcc_flag(name, value or _next_word(word, words))
        elif not word.startswith("-") and LIBRARY_FILE.fullmatch(word):
            yield Flag("linker", INPUT, word)
        elif word:
            yield _gcc_flag(name, value)


def _gcc_flag(name: str, value: str | None) -> Flag:
    if value and name in ("-D", "-U"):
        # CMake and setuptools pass "-D NAME" as one word, and the preprocessor skips the space.
        value = value.lstrip()
    return Flag("linker" if name in _FOR_THE_LINKER else "compiler", name, value)


def _join_linker_libraries(flags: Iterator[Flag]) -> Iterator[Flag]:
    """Turn `-Wl,-lz` and `-Wl,-l,z` into `-lz`, and likewise for `-L`."""
    for flag in flags:
        option = re.fullmatch(r"(-[lL])(?!azy|oad|to_|oader_)(.*)", flag.value or "")
        if flag.name == LINKER_WORD and option:
            following = (word for other in flags for word in [other.value or other.name])
            yield Flag("linker", option[1], option[2] or _next_word(str(flag), following))
        else:
            yield flag


def _nvcc_flags(words: Iterator[str]) -> Iterator[Flag]:
    for word in words:
        name, value = _name_and_value(word)
        name = _NVCC_SHORT_NAMES.get(name, name[1:] if name.startswith("--") else name)
        if name in _NVCC_TAKES_A_VALUE:
            yield Flag("nvcc", name, value or _next_word(word, words))
        elif name in _NVCC_SHORT_NAMES.values() or name in _NVCC_NAMES_NO_LIBRARY:
            yield Flag("nvcc", name, value)
        elif joined := re.fullmatch(r"(-[DUILlO]|-t(?=\d))(?!fc\b)(.+)", word):
            yield Flag("nvcc", joined[1], joined[2])
        elif word:
            yield Flag("nvcc", *_name_and_value(word))


def _forwarded(flag: Flag) -> list[str] | None:
    """Return the words that nvcc would hand to the host's compiler and linker, or None for a flag that nvcc reads."""
    value = flag.value or ""
    if flag.name in ("-Xcompiler", "-Xlinker"):
        parts = _NVCC_PART.findall(value.replace("\\,", ","))
        return parts if flag.name == "-Xcompiler" else [word for part in parts for word in ("-Xlinker", part)]
    if flag.name in _NVCC_LISTS:
        return [word for part in value.split(",") if part for word in (flag.name, part)]
    if flag.name in ("-D", "-U") and re.fullmatch(r"(\w+(=[\w.+-]*)?,)+[A-Za-z_]\w*(=[\w.+-]*)?", value):
        return [word for macro in value.split(",") for word in (flag.name, macro)]
    if flag.name in ("-D", "-U", "-x", "-o"):
        return [flag.name, value]
    if flag.name == "-O":
        return [f"-O{value}"]
    if flag.name in _NVCC_NAMES_NO_LIBRARY or flag.name == "-ldir":
        return None
    is_input = not flag.name.startswith("-") and LIBRARY_FILE.fullmatch(str(flag))
    return flag.words if flag.name == "-std" or is_input or _NVCC_FORWARDS.fullmatch(str(flag)) else None


def _name_and_value(word: str) -> tuple[str, str | None]:
    name, equals, value = word.partition("=")
    return (name, value) if equals and name.startswith("-") else (word, None)


def _next_word(option: str, words: Iterator[str]) -> str:
    if value := next(words, ""):
        return value
    raise InvalidInputError(f"The flag {option} needs a value after it.")


def _shell_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InvalidInputError(f"A flag has an unmatched quote: {text[:200]}") from error

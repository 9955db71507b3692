"""Classifying source files by name. The client's packing and the planner must agree on this."""

import posixpath
import re
from typing import Literal

Language = Literal["c", "c++", "cuda", "assembler", "assembler-with-cpp", "nasm"]

PROJECT_FILE = "tffarm.toml"
PROTO = ".proto"
SHARED_LIBRARY = re.compile(r".*\.(so(\.\d+)*|dylib)")
LIBRARY_FILE = re.compile(rf"{SHARED_LIBRARY.pattern}|.*\.[ao]")

SUFFIXES: dict[str, Language] = {
    ".cu.cc": "cuda",
    ".cu": "cuda",
    ".cc": "c++",
    ".cpp": "c++",
    ".cxx": "c++",
    ".c++": "c++",
    ".cp": "c++",
    ".c": "c",
}
"""The language of each suffix. Case is ignored, but `_CASE_SENSITIVE` takes precedence."""

_CASE_SENSITIVE: dict[str, Language] = {
    ".C": "c++",
    ".S": "assembler-with-cpp",
    ".sx": "assembler-with-cpp",
    ".s": "assembler",
    ".asm": "nasm",
}
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp", ".def")


def language_of(path: str) -> Language | None:
    by_case = _CASE_SENSITIVE.get(posixpath.splitext(path)[1])
    return by_case or next((language for suffix, language in SUFFIXES.items() if path.lower().endswith(suffix)), None)


def is_c_family(path: str) -> bool:
    return language_of(path) in SUFFIXES.values()


def is_header(path: str) -> bool:
    return path.lower().endswith(_HEADERS)


def is_code(path: str) -> bool:
    """Return whether the path is a source file or a header."""
    return is_header(path) or bool(language_of(path))

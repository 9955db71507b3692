"""What a file of the sources is, going by its name. The packer and the planner must agree on this."""

import posixpath
import re
from typing import Literal

Language = Literal["c", "c++", "cuda", "assembler", "assembler-with-cpp"]

PROJECT_FILE = "tffarm.toml"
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
"""In any case, but for those of `_BY_CASE`."""

_BY_CASE: dict[str, Language] = {
    ".C": "c++",
    ".S": "assembler-with-cpp",
    ".sx": "assembler-with-cpp",
    ".s": "assembler",
}
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp", ".def")


def language_of(path: str) -> Language | None:
    by_case = _BY_CASE.get(posixpath.splitext(path)[1])
    return by_case or next((language for suffix, language in SUFFIXES.items() if path.lower().endswith(suffix)), None)


def is_c_family(path: str) -> bool:
    return language_of(path) in SUFFIXES.values()


def is_header(path: str) -> bool:
    return path.lower().endswith(_HEADERS)


def is_code(path: str) -> bool:
    """Whether it is a source or a header."""
    return is_header(path) or bool(language_of(path))

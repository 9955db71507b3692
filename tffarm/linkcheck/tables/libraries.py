"""Libraries known by name: the system's, CUDA's and TensorFlow's."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

from tffarm.linkcheck import tables

TENSORFLOW_LIBRARY = re.compile(r"(libtensorflow(_framework|_cc)?|(lib)?_pywrap_tensorflow_(internal|common))\.")
FRAMEWORK = "libtensorflow_framework"


@dataclass(frozen=True, kw_only=True)
class KnownLibrary:
    name: str
    provider: Literal["system", "cuda"]
    symbols: str | None = None
    symbols_of: str = ""
    link: str | None = None
    driver: bool = False

    def defines(self, symbol: str) -> bool:
        if self.symbols and re.match(self.symbols, symbol):
            return True
        return any(symbol in runtime_symbols(library) for library in self.symbols_of.split())


@cache
def known_libraries() -> list[KnownLibrary]:
    return [KnownLibrary(**row) for row in tables.load("libraries")["library"]]


def known_library(name: str) -> KnownLibrary | None:
    return next((library for library in known_libraries() if re.match(library.name, name)), None)


def library_defining(symbol: str) -> KnownLibrary | None:
    """The library to link for `symbol`."""
    return next((library for library in known_libraries() if library.link and library.defines(symbol)), None)


@cache
def runtime_symbols(library: str) -> frozenset[str]:
    return frozenset(tables.load("runtime_symbols")[library].split())


def leaf(name: str) -> str:
    return name.rpartition("/")[2]


def split_version(name: str) -> tuple[str, str]:
    """`libfoo.so.1.2` and `@rpath/libfoo.1.2.dylib` give `libfoo` and `1.2`."""
    match = re.fullmatch(r"(.+?)(?:\.so(?:\.([\d.]+))?|(?:\.([\d.]+))?\.dylib)", leaf(name)[:255])
    return (match[1], match[2] or match[3] or "") if match else (leaf(name), "")


def link_flag(name: str) -> str:
    """The flag that links exactly this file."""
    name = leaf(name)
    return f"-l{name.removeprefix('lib').removesuffix('.dylib')}" if name.endswith(".dylib") else f"-l:{name}"

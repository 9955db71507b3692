"""Operating system releases, and the versions of the C and C++ runtimes in each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tffarm.errors import InvalidInputError
from tffarm.linkcheck import tables


@dataclass(frozen=True)
class System:
    name: str
    newest: Mapping[str, str]  # the newest version of each of GLIBC, GLIBCXX and CXXABI, or of macOS

    @property
    def kernel(self) -> str:
        return "macos" if "macOS" in self.newest else "linux"

    def has(self, family: str, version: str) -> bool:
        return family not in self.newest or tables.numbers(version) <= (*tables.numbers(self.newest[family]), 0)


def linux_systems() -> list[System]:
    return [System(name, newest) for name, newest in tables.load("systems").items()]


def parse_system(text: str) -> System:
    name = re.sub(r"[\s:_-]*(?=\d)", "-", text.strip().lower(), count=1)
    if match := re.fullmatch(r"macos-(\d+(\.\d+)?)", name):
        return System(name, {"macOS": match[1]})
    for system in linux_systems():
        if system.name == name:
            return system
    names = ", ".join(system.name for system in linux_systems())
    raise InvalidInputError(f"Unknown operating system {text!r}. Use a macOS such as macos-13, or one of: {names}.")


def runtime_version(symbol_version: str) -> tuple[str, str] | None:
    """Split a symbol version such as `GLIBC_2.17` into `GLIBC` and `2.17`. Return None for another library's."""
    if symbol_version == "GLIBC_ABI_DT_RELR":
        return "GLIBC", "2.36"
    match = re.fullmatch(r"(GLIBC|GLIBCXX|CXXABI)_([\d.]+)", symbol_version)
    return (match[1], match[2]) if match else None

"""Third-party libraries, recognised by their headers, symbols and link names."""

import re
from dataclasses import dataclass
from functools import cache

from tffarm.linkcheck import tables


@dataclass(frozen=True, kw_only=True)
class ThirdParty:
    name: str
    package: str
    headers: str
    symbols: str | None = None
    link: str | None = None

    @property
    def how_to_get(self) -> str:
        if self.link is None:
            return f'Install {self.name}. In a tffarm build, add "{self.package}" to `packages`.'
        return (
            f"Install {self.name}'s development files, and link with -l{self.link} after the object files. "
            f'In a tffarm build, add "{self.package}" to `packages` and "{self.link}" to `link`.'
        )


@cache
def third_parties() -> list[ThirdParty]:
    return [ThirdParty(**row) for row in tables.load("third_parties")["library"]]


def with_header(header: str) -> ThirdParty | None:
    return next((library for library in third_parties() if re.match(library.headers, header)), None)


def with_symbol(demangled: str) -> ThirdParty | None:
    return next((library for library in third_parties() if re.match(library.symbols or "(?!)", demangled)), None)


def with_link_name(name: str) -> ThirdParty | None:
    return next((library for library in third_parties() if library.link == name), None)

"""The rows of shims.toml, and what each does to a release's headers."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Shim:
    """One name that some releases lack, and the change to their headers that supplies it."""

    name: str
    old: str = "NAME()"
    new: str
    """How the releases that lack it spell it."""
    use: str = r"\bNAME\s*+\("
    """The pattern of a use in the sources."""
    yields_to: Sequence[str] = ("defined", "tested", "declared")
    """The patterns, or the names of signs, whose presence in the sources turns it off. A member of a class that
    nobody derives from can clash with nothing, and has none."""
    headers: Sequence[str]
    """The headers to look at, and to change."""
    present: str = r"[\s*&]NAME\("
    """The release needs no shim if one of the headers matches this."""
    needs: str = ""
    """Only a header that matches this is changed."""
    member_of: str | None = None
    """The class at whose end `text` goes. Without one, it goes at the end of the header."""
    text: str = ""
    includes: Sequence[str] = ()
    """The standard headers that `text` needs."""
    replacements: Sequence[Sequence[str]] = ()
    """Pairs of a pattern and its replacement. The header is changed only if it matches every pattern."""
    supplies: Mapping[str, str] = field(default_factory=dict)
    """The texts of further headers, by name. Parts of the release's version go in place of such words as @major@."""

    def spelled(self, template: str) -> str:
        return template.replace("NAME", self.name)

    def changes(self, texts: Mapping[str, str]) -> list[str]:
        """Return the headers to change, given the texts of those of `headers` that the release has."""
        if any(re.search(self.spelled(self.present), re.sub("//.*", "", text)) for text in texts.values()):
            return []
        patterns = [self.needs, self._class_pattern, *(pattern for pattern, _ in self.replacements)]
        return [header for header, text in texts.items() if all(re.search(pattern, text) for pattern in patterns)]

    def apply(self, header: str) -> str:
        """Return a header's text with the shim in it. Its own lines keep their numbers."""
        for pattern, replacement in self.replacements:
            header = re.sub(pattern, replacement, header)
        if not self.text:
            return header
        if self.member_of:
            found = re.search(self._class_pattern, header)
            assert found
            position, text = found.end(), f"public:\n{self.spelled(self.text)}"
        else:
            position, text = header.rindex("#endif"), self.spelled(self.text)
        before = header[:position]
        includes = "".join(f"#include <{name}>\n" for name in self.includes) + "#line 1\n" if self.includes else ""
        # A project's -D may already stand in for the name.
        return f"{includes}{before}#ifndef {self.name}\n{text}\n#endif\n#line {_next_line(before)}\n{header[position:]}"

    @property
    def _class_pattern(self) -> str:
        """The pattern of the class's definition, up to its closing brace."""
        return rf"(?ms)^class (?:\w+ )?{self.member_of}\b[^;{{]*\{{.*?^(?=\}};)" if self.member_of else ""


@dataclass(frozen=True, kw_only=True)
class CudaPaths:
    cub_folders: Sequence[str]
    library_folders: Sequence[str]
    library_headers: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Table:
    moves: Sequence[Sequence[str]]
    cuda: CudaPaths
    signs: Mapping[str, str]
    shims: Sequence[Shim]

    def other_paths(self, header: str) -> list[str]:
        """Return the paths that a header has in other releases, newest first."""
        return [
            other + header.removeprefix(path)
            for paths in self.moves
            for path in paths
            if header == path or (path.endswith("/") and header.startswith(path))
            for other in paths
            if other != path
        ]


@cache
def load_table() -> Table:
    table = tomllib.loads(files(__package__).joinpath("shims.toml").read_text("utf-8"))

    def shims_of(row: dict[str, Any]) -> list[Shim]:
        names, headers = row.pop("names"), row.pop("headers")
        headers = table["headers"][headers] if isinstance(headers, str) else headers
        return [Shim(name=name, headers=headers, **row) for name in names]

    return Table(
        moves=table["moves"],
        cuda=CudaPaths(**table["cuda"]),
        signs=table["signs"],
        shims=[shim for row in table["shims"] for shim in shims_of(row)],
    )


def _next_line(text: str) -> int:
    """Return the number that the preprocessor gives the line after `text`, which may hold earlier shims."""
    number = 1
    for line in text.split("\n")[:-1]:
        number = int(line.removeprefix("#line ")) if line.startswith("#line ") else number + 1
    return number

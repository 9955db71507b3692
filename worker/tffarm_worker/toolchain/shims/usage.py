"""Finding where sources use a name or include a header, without compiling them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from tffarm.sources.file_names import is_code
from tffarm.sources.tree import SourceTree
from tffarm_worker.toolchain.shims.conditions import Branches, Facts

INCLUDE = re.compile(r'#[ \t]*+include[ \t]*+["<]([\w./+-]{1,250})[">]')

_PROBE = re.compile(r'__has_include[ \t(]++["<]([\w./+-]{1,250})[">]')
_HEADER_OR_NO_CODE = re.compile(
    r"""(include[ \t(]*+["<][\w./+-]{1,250}[">])"""
    r"""|//(?:\\\r?\n|[^\n])*+|/\*.*?(?:\*/|\Z)"""
    r"""|R"(\w{0,16})\(.*?(?:\)\2"|\Z)|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n]){1,4}'""",
    re.DOTALL,
)


@dataclass(frozen=True, order=True, kw_only=True)
class Use:
    is_in_doubt: bool
    """Whether it lies under an #if whose outcome only the compiler knows."""
    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}{', if its #if holds' if self.is_in_doubt else ''}"


class _File:
    def __init__(self, path: str, text: str, facts: Facts) -> None:
        self.path = path
        self.text = text
        self._facts = facts

    @cached_property
    def code(self) -> str:
        """The text without its comments and literals, on the same lines."""
        return _HEADER_OR_NO_CODE.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), self.text)

    @cached_property
    def branches(self) -> Branches:
        return Branches(self.code, self._facts)

    @cached_property
    def inclusions(self) -> dict[str, list[int]]:
        """The offsets of the #include lines of each header."""
        offsets = defaultdict(list)
        for match in INCLUDE.finditer(self.code):
            offsets[match[1]].append(match.start())
        return offsets

    def first_use(self, offsets: Iterable[int]) -> Use | None:
        """Return the first of these places that is certainly compiled, or else the first that may be."""
        kept = [(not keeps, offset) for offset in offsets if (keeps := self.branches.keeps(offset)) is not False]
        if not kept:
            return None
        is_in_doubt, offset = min(kept)
        return Use(is_in_doubt=is_in_doubt, path=self.path, line=self.code.count("\n", 0, offset) + 1)


class Usage:
    """The code of a source tree."""

    def __init__(self, tree: SourceTree, facts: Facts) -> None:
        self._files: dict[str, _File] = {}
        self._named: dict[str, list[str]] = defaultdict(list)
        self._includes: dict[str, set[str]] = {}
        self.includers: dict[str, list[str]] = defaultdict(list)
        """The files that include each header, in any branch or even in a comment."""
        self._probed: set[str] = set()
        for path in tree.files():
            self._named[posixpath.basename(path)].append(path)
            # A build system makes sources from templates such as op.cc.in.
            if is_code(path.removesuffix(".in")):
                text = tree.read(path).decode("latin-1").removeprefix("\xef\xbb\xbf")
                self._files[path] = _File(path, text, facts)
                self._includes[path] = set(INCLUDE.findall(text))
                self._probed.update(_PROBE.findall(text))
                for header in self._includes[path]:
                    self.includers[header].append(path)

    def has_header(self, header: str) -> bool:
        """Return whether the tree has this header, from any of its folders."""
        return any(f"/{path}".endswith(f"/{header}") for path in self._named.get(posixpath.basename(header), ()))

    def expects_header(self, header: str) -> bool:
        """Return whether the code includes a header that the tree lacks, and never asks whether it exists."""
        if header in self._probed or self.has_header(header):
            return False
        return any(header in self._files[path].inclusions for path in self.includers[header])

    def matches(self, word: str, pattern: str) -> bool:
        """Return whether any code, in any branch, matches a pattern. Only files with `word` in them are tried."""
        return any(re.search(pattern, file.code) for file in self._files.values() if word in file.text)

    def uses(self, word: str, pattern: str) -> list[Use]:
        """Return a match of each file that has one in code which may be compiled."""
        files = (file for file in self._files.values() if word in file.text)
        found = (file.first_use(match.start() for match in re.finditer(pattern, file.code)) for file in files)
        return [use for use in found if use]

    def inclusions(self, header: str) -> list[Use]:
        files = (self._files[path] for path in self.includers[header])
        return [use for file in files if (use := file.first_use(file.inclusions.get(header, ())))]

    def reached_from(self, sources: Iterable[str]) -> set[str]:
        """Return the sources, and the files that have the name of a header that they include, directly or not."""
        pending, unseen, reached = list(sources), dict(self._named), set()
        while pending:
            path = pending.pop()
            reached.add(path)
            for header in self._includes.get(path, ()):
                pending += unseen.pop(posixpath.basename(header), [])
        return reached

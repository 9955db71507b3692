"""Finding where sources use a name or include a header, without compiling them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from tffarm.sources.file_names import is_code
from tffarm.sources.tree import SourceTree
from tffarm_worker.toolchain.shims.conditions import Branches, Facts

INCLUDE = re.compile(r'#[ \t]*+include[ \t]*+["<]([\w./+-]{1,250})[">]')

# A build system makes sources from templates such as op.cc.in.
_TEMPLATE = ".in"
_MAX_FOLDERS = 20
_TENSORFLOWS = re.compile(r"\btensorflow/(core|c|cc|compiler|stream_executor|tsl)/|^(xla|tsl)/")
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


@dataclass(frozen=True)
class Mentions:
    """The files that decide whether a name is supplied."""

    files: Sequence[_File]

    def match(self, pattern: str) -> bool:
        """Return whether any code, in any branch, matches a pattern."""
        return any(re.search(pattern, file.code) for file in self.files)

    def uses(self, pattern: str) -> list[Use]:
        """Return a match of each file that has one in code which may be compiled."""
        found = (file.first_use(match.start() for match in re.finditer(pattern, file.code)) for file in self.files)
        return [use for use in found if use]


class Usage:
    """The code of a source tree."""

    def __init__(self, tree: SourceTree, facts: Facts) -> None:
        self._files: dict[str, _File] = {}
        self._includes: dict[str, set[str]] = {}
        self.includers: dict[str, list[str]] = defaultdict(list)
        """The files that include each header, in any branch or even in a comment."""
        self._probed: set[str] = set()
        for path in tree.files():
            if is_code(path.removesuffix(_TEMPLATE)):
                text = tree.read(path).decode("latin-1").removeprefix("\xef\xbb\xbf")
                self._files[path] = _File(path, text, facts)
                self._includes[path] = set(INCLUDE.findall(text))
                self._probed.update(_PROBE.findall(text))
                for header in self._includes[path]:
                    self.includers[header].append(path)
        self._named: dict[str, list[str]] = defaultdict(list)
        """The files of each name, and those whose paths end as an #include does."""
        for path in tree.files():
            for ending in self._endings(path):
                self._named[ending].append(path)

    def has_header(self, header: str) -> bool:
        """Return whether the tree has this header, from any of its folders."""
        return any(f"/{path}".endswith(f"/{header}") for path in self._named.get(posixpath.basename(header), ()))

    def expects_header(self, header: str) -> bool:
        """Return whether the code includes a header that the tree lacks, and never asks whether it exists."""
        if header in self._probed or self.has_header(header):
            return False
        return any(header in self._files[path].inclusions for path in self.includers[header])

    def mentions(self, word: str, use: str) -> Mentions:
        """Return the files that have a word in them, or only those compiled with TensorFlow if one of them has a `use`.

        A shim cannot reach a vendored library or a PyTorch binding, so what those define is no reason to withhold it.
        """
        files = [file for file in self._files.values() if word in file.text]
        nearer = Mentions([file for file in files if file.path in self._with_tensorflow])
        return nearer if nearer.match(use) else Mentions(files)

    def inclusions(self, header: str) -> list[Use]:
        files = (self._files[path] for path in self.includers[header])
        return [use for file in files if (use := file.first_use(file.inclusions.get(header, ())))]

    def reached_from(self, sources: Iterable[str]) -> set[str]:
        """Return the sources, and the files that their #include lines may mean, directly or not."""
        pending, unseen, reached = list(sources), dict(self._named), set()
        while pending:
            if (path := pending.pop()) not in reached:
                reached.add(path)
                for header in self._includes.get(path, ()):
                    pending += unseen.pop(self._ending_meant(header), [])
        return reached

    @cached_property
    def _with_tensorflow(self) -> set[str]:
        """The files that may share a translation unit with TensorFlow's headers."""
        unseen: dict[str, list[str]] = defaultdict(list)
        pending, reaching = [], set()
        for header, paths in self.includers.items():
            unseen[self._ending_meant(header)] += paths
            pending += paths if _TENSORFLOWS.search(header) else []
        while pending:
            if (path := pending.pop()) not in reaching:
                reaching.add(path)
                for ending in self._endings(path):
                    pending += unseen.pop(ending, [])
        return self.reached_from(reaching)

    def _ending_meant(self, header: str) -> str:
        """Return how the paths end that an #include may mean. After `..` or a link, only the file's name is sure."""
        return header if header in self._named or _TENSORFLOWS.search(header) else posixpath.basename(header)

    def _endings(self, path: str) -> list[str]:
        """Return a file's name, and the longer endings of its path that the code includes."""
        *folders, name = path.removesuffix(_TEMPLATE).split("/")
        endings = accumulate(
            reversed(folders[-_MAX_FOLDERS:]), lambda ending, folder: f"{folder}/{ending}", initial=name
        )
        return [ending for ending in endings if ending == name or ending in self.includers]

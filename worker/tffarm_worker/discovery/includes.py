"""Which files of a tree include which, and the include folders that this takes."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache

from tffarm.farm.planning.patterns import FileIndex
from tffarm.sources.tree import SourceTree
from tffarm_worker.discovery.source_facts import Include, SourceFacts, read_facts

SuppliedHeaders = Callable[[Collection[str]], Container[str]]
"""Returns those of the named headers that the compiler finds with no further flag."""


def distance(one: str, other: str) -> tuple[int, int]:
    """Return how many folders up, and then down, lead from one file to another."""
    start, end = one.split("/")[:-1], other.split("/")[:-1]
    shared = len(posixpath.commonprefix([start, end]))
    return len(start) - shared, len(end) - shared


class IncludeGraph:
    """The sources, and every file of the tree that they include."""

    def __init__(
        self, tree: SourceTree, sources: Sequence[str], include_dirs: Sequence[str], supplied: SuppliedHeaders
    ) -> None:
        """A header that neither `include_dirs` nor the toolchain has is taken from the nearest folder that has it."""
        self._tree = tree
        self._index = FileIndex(tree)
        self._include_dirs = include_dirs
        self._ending_in = cache(self._files_ending_in)
        self.facts: dict[str, SourceFacts] = {}
        self.headers: defaultdict[str, set[str]] = defaultdict(set)
        """The files of the tree that each file includes itself."""
        self._includers: defaultdict[str, set[str]] = defaultdict(set)
        self._sure_includers: defaultdict[str, set[str]] = defaultdict(set)
        self.folders: defaultdict[str, set[str]] = defaultdict(set)
        """Each include folder that was found, with the files whose own `#include` needs it."""

        waiting = list(sources)
        while waiting:
            elsewhere = self._read(waiting)
            found = supplied({include.name for _, include in elsewhere}) if elsewhere else ()
            waiting = [self._follow_nearest(path, include) for path, include in elsewhere if include.name not in found]

    def includers(self, paths: Iterable[str], *, unconditionally: bool = False) -> set[str]:
        """Return these files, and all that include one of them, however indirectly."""
        return _reached(paths, self._sure_includers if unconditionally else self._includers)

    def included(self, paths: Iterable[str]) -> set[str]:
        """Return these files, and all that they include, however indirectly."""
        return _reached(paths, self.headers)

    def included_by(self, paths: Iterable[str]) -> set[str]:
        """Return all that these files include, however indirectly."""
        return self.included(header for path in paths for header in self.headers[path])

    def including(self, is_wanted: Callable[[str], object], *, unconditionally: bool = False) -> set[str]:
        """Return the files that include, however indirectly, a header whose name is wanted."""
        direct = (
            path
            for path, facts in self.facts.items()
            if any(is_wanted(one.name) and not (unconditionally and one.is_conditional) for one in facts.includes)
        )
        return self.includers(direct, unconditionally=unconditionally)

    def nearest(self, name: str, path: str) -> str | None:
        """Return the file nearest to `path` that some include folder would offer under this name."""
        return min(self._ending_in(name), key=lambda other: (distance(path, other), other), default=None)

    def _read(self, waiting: list[str]) -> list[tuple[str, Include]]:
        """Read these files and those that they find. Return the includes that only another folder could satisfy."""
        elsewhere = []
        while waiting:
            path = waiting.pop()
            if path in self.facts:
                continue
            self.facts[path] = read_facts(self._tree.read(path))
            for include in self.facts[path].includes:
                if header := next(self._on_the_search_path(path, include), None):
                    self._add(path, header, include)
                    waiting.append(header)
                elif self._ending_in(include.name):
                    elsewhere.append((path, include))
        return elsewhere

    def _on_the_search_path(self, path: str, include: Include) -> Iterator[str]:
        beside = [posixpath.dirname(path)] if include.is_quoted else []
        for folder in (*beside, *self._include_dirs, ""):
            header = self._tree.resolve_inside(posixpath.join(folder, include.name))
            if header and self._tree.has_file(header):
                yield header

    def _follow_nearest(self, path: str, include: Include) -> str:
        header = self.nearest(include.name, path)
        assert header
        self.folders[header.removesuffix(f"/{posixpath.normpath(include.name)}")].add(path)
        self._add(path, header, include)
        return header

    def _add(self, path: str, header: str, include: Include) -> None:
        self.headers[path].add(header)
        self._includers[header].add(path)
        if not include.is_conditional:
            self._sure_includers[header].add(path)

    def _files_ending_in(self, name: str) -> list[str]:
        name = posixpath.normpath(name)
        named = self._index.named(posixpath.basename(name))
        return [path for path in named if f"/{path}".endswith(f"/{name}") and "/." not in f"/{path}"]


def _reached(start: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    reached = set(start)
    waiting = list(reached)
    while waiting:
        new = edges.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached

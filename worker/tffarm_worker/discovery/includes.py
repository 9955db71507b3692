"""Which files of a tree include which, and the include folders that this takes."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache

from tffarm.farm.planning.patterns import FileIndex
from tffarm.sources.file_names import is_header, language_of
from tffarm.sources.tree import SourceTree
from tffarm_worker.discovery.nearness import distance, is_set_aside
from tffarm_worker.discovery.source_facts import Include, SourceFacts, read_facts

SuppliedHeaders = Callable[[Collection[str]], Container[str]]
"""Returns those of the named headers that the compiler finds with no further flag."""

_PLAIN_NAME = re.compile(r"([\w.+-]+/)?[\w.+-]+")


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
        self._sure_headers: defaultdict[str, set[str]] = defaultdict(set)
        self._includers: defaultdict[str, set[str]] = defaultdict(set)
        self._sure_includers: defaultdict[str, set[str]] = defaultdict(set)
        self._choices: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        """The folders of which any would satisfy an `#include`, the best first, with the files that have it."""

        waiting = list(sources)
        while waiting:
            elsewhere = self._read(waiting)
            found = supplied({include.name for _, include in elsewhere}) if elsewhere else ()
            missing = [(path, include) for path, include in elsewhere if include.name not in found]
            waiting = [header for path, include in missing for header in self._follow_nearest(path, include)]

        self.folders = self._folders_of(sources)
        """The include folders that each source needs, the nearest first."""
        self.hiding_folders = self._hiding(supplied)
        """Those that also have a namesake of one of the toolchain's headers, such as a `stdint.h` for Windows."""

    def includers(self, paths: Iterable[str], *, unconditionally: bool = False) -> set[str]:
        """Return these files, and all that include one of them, however indirectly."""
        return _reached(paths, self._sure_includers if unconditionally else self._includers)

    def included(self, paths: Iterable[str]) -> set[str]:
        """Return these files, and all that they include, however indirectly."""
        return _reached(paths, self.headers)

    def included_by(self, paths: Iterable[str], *, unconditionally: bool = False) -> set[str]:
        """Return all that these files include, however indirectly."""
        edges = self._sure_headers if unconditionally else self.headers
        return _reached((header for path in paths for header in edges[path]), edges)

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
        return next(iter(self._by_nearness(name, path)), None)

    def _by_nearness(self, name: str, path: str) -> list[str]:
        def rank(other: str) -> tuple[object, ...]:
            up, down = distance(path, other)
            return up, is_set_aside(other), down, other

        return sorted(self._ending_in(name), key=rank)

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
                    self._add(path, header, is_sure=not include.is_conditional)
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

    def _follow_nearest(self, path: str, include: Include) -> list[str]:
        """Return the files that an `#include` may mean. In a shared header, each source may bring its own."""
        best, *others = self._by_nearness(include.name, path)
        up = distance(path, best)[0]
        headers = [best, *(one for one in others if not language_of(path) and distance(path, one)[0] == up)]
        ending = f"/{posixpath.normpath(include.name)}"
        self._choices[tuple(header.removesuffix(ending) for header in headers)].add(path)
        for header in headers:
            self._add(path, header, is_sure=len(headers) == 1 and not include.is_conditional)
        return headers

    def _add(self, path: str, header: str, *, is_sure: bool) -> None:
        self.headers[path].add(header)
        self._includers[header].add(path)
        if is_sure:
            self._sure_headers[path].add(header)
            self._sure_includers[header].add(path)

    def _folders_of(self, sources: Sequence[str]) -> dict[str, list[str]]:
        found: dict[str, dict[str, tuple[int, int]]] = {path: {} for path in sources}
        for folders, includers in self._choices.items():
            for path in self.includers(includers) & found.keys():
                distances = [distance(path, f"{folder}/") for folder in folders]
                number = min(enumerate(distances), key=lambda one: one[1][0])[0]
                found[path][folders[number]] = distances[number]
        return {path: sorted(sorted(own), key=own.__getitem__) for path, own in found.items()}

    def _hiding(self, supplied: SuppliedHeaders) -> set[str]:
        # By quotes, a project usually means its own header.
        quoted = {include.name for facts in self.facts.values() for include in facts.includes if include.is_quoted}
        offering = defaultdict(set)
        for folder in {folder for folders in self.folders.values() for folder in folders}:
            for name in (path.removeprefix(f"{folder}/") for path in self._tree.files_under(folder)):
                if _PLAIN_NAME.fullmatch(name) and (is_header(name) or "." not in name) and name not in quoted:
                    offering[name].add(folder)
        # The compiler also finds what is on the tree's own search path.
        names = [name for name in offering if not any(self._on_the_search_path("", Include(name, False, False)))]
        found = supplied(names) if names else ()
        return {folder for name in names if name in found for folder in offering[name]}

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

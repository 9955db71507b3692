"""Finding a tree's files by name, folder or pattern, without going through all of them for each."""

import posixpath
import re
import unicodedata
from bisect import bisect
from collections import defaultdict
from functools import cache, cached_property
from itertools import accumulate

from wcmatch import glob

from tffarm.errors import InvalidInputError
from tffarm.sources.tree import SourceTree

_WILDCARD = re.compile(r"[*?[{]")
_NOT_LITERAL = re.compile(r"[\[{].*[\]}]|[*?/\[{]")
_EXACTLY = glob.GLOBSTAR | glob.BRACE
_LOOSELY = _EXACTLY | glob.IGNORECASE | glob.DOTGLOB


def relative(path: str) -> str:
    """A path of a request, spelled as the tree spells it."""
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def is_wildcard(pattern: str) -> bool:
    return bool(_WILDCARD.search(pattern))


class FileIndex:
    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._listing = cache(lambda folder: _Listing(tree.files_under(folder)))

    def has_file(self, path: str) -> bool:
        return self._tree.resolve_inside(path) is not None and self._tree.has_file(path)

    def has_folder(self, path: str) -> bool:
        return self._tree.resolve_inside(path) is not None and self._tree.has_folder(path)

    def named(self, name: str) -> list[str]:
        """The files of this name, in any folder."""
        return [path for path in self._listing("").by_name.get(name.lower(), []) if posixpath.basename(path) == name]

    def matching(self, pattern: str, *, loosely: bool = False) -> list[str]:
        """A file, everything in a folder, or a pattern with `*`, `**` and `{a,b}`.

        `loosely` ignores case, and lets a wildcard match a name that starts with a dot.
        """
        pattern = relative(pattern)
        if self.has_file(pattern):
            return [pattern]
        if self.has_folder(pattern):
            return self._each_once(self._listing("" if pattern == "." else pattern).paths)
        folder = posixpath.dirname(_WILDCARD.split(pattern)[0])
        if not (is_wildcard(pattern) and self.has_folder(folder)):
            return []
        listing, name = self._listing(folder), posixpath.basename(pattern)
        if _NOT_LITERAL.search(name) or "}" in name:
            candidates = listing.holding(max(_NOT_LITERAL.split(pattern[len(folder) :]), key=len))
        else:
            candidates = listing.by_name.get(name.lower(), [])
        try:
            found = glob.globfilter(candidates, pattern, flags=_LOOSELY if loosely else _EXACTLY)
        except Exception as error:  # wcmatch does not export the error for too many brace expansions.
            raise InvalidInputError(f"The pattern {pattern!r} cannot be used: {error}") from error
        return self._each_once(found)

    def _each_once(self, paths: list[str]) -> list[str]:
        """Drop a path through a linked folder where the file's own is there too, so that `exclude` need name one."""
        real_folder, listed = cache(self._tree.resolve), set(paths)
        real = (posixpath.join(real_folder(folder), name) for folder, name in map(posixpath.split, paths))
        return [path for path, own in zip(paths, real, strict=True) if own == path or own not in listed]


class _Listing:
    """The paths below one folder, also as one text that is quick to search."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        lines = [f"{path.lower()}\n" for path in paths]
        self._text = "".join(lines)
        self._ends = list(accumulate(map(len, lines)))

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """The paths by their file names, in lower case."""
        paths = defaultdict(list)
        for path in self.paths:
            paths[posixpath.basename(path).lower()].append(path)
        return paths

    def holding(self, text: str) -> list[str]:
        """The paths that hold this text, in any case."""
        found, text = [], text.lower()
        position = self._text.find(text)
        while 0 <= position < len(self._text):
            line = bisect(self._ends, position)
            found.append(self.paths[line])
            position = self._text.find(text, self._ends[line])
        return found

"""Finding a tree's files by name, folder or pattern, without going through all of them for each."""

import posixpath
import re
import unicodedata
from bisect import bisect
from collections import defaultdict
from functools import cache, cached_property
from itertools import accumulate

import bracex
from wcmatch import glob

from tffarm.errors import InvalidInputError
from tffarm.sources.tree import SourceTree

_WILDCARD = re.compile(r"[*?[{]")
_NOT_LITERAL = re.compile(r"\[.*\]|[*?/]")
_LOOSELY = glob.GLOBSTAR | glob.IGNORECASE | glob.DOTGLOB


def relative(path: str) -> str:
    """Normalise a path of a request to the tree's spelling."""
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def is_wildcard(pattern: str) -> bool:
    return bool(_WILDCARD.search(pattern))


class FileIndex:
    """An index of a source tree's paths, built for each folder as it is searched."""

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._listing = cache(lambda folder: _Listing(tree.files_under(folder)))

    def named(self, name: str) -> list[str]:
        """Return the files of this name, in any folder."""
        return [path for path in self._listing("").by_name.get(name.lower(), []) if posixpath.basename(path) == name]

    def matching(self, pattern: str, *, loosely: bool = False) -> list[str]:
        """Return the files that a path, a folder or a pattern names. A pattern may have `*`, `**` and `{a,b}`.

        `loosely` ignores case, and lets a wildcard match a name that starts with a dot.
        """
        pattern = relative(pattern)
        if self._tree.has_file_inside(pattern) or self._tree.has_folder_inside(pattern):
            return self._matching(pattern, loosely)
        try:
            alternatives = bracex.expand(pattern)
        except bracex.ExpansionLimitException as error:
            raise InvalidInputError(f"The pattern {pattern!r} cannot be used: {error}") from error
        return [path for alternative in alternatives for path in self._matching(relative(alternative), loosely)]

    def _matching(self, pattern: str, loosely: bool) -> list[str]:
        if self._tree.has_file_inside(pattern):
            return [pattern]
        if self._tree.has_folder_inside(pattern):
            return self._listing("" if pattern == "." else pattern).paths
        folder, name = posixpath.dirname(_WILDCARD.split(pattern)[0]), posixpath.basename(pattern)
        if not (is_wildcard(pattern) and self._tree.has_folder_inside(folder)):
            return []
        if _NOT_LITERAL.search(name):
            candidates = self._listing(folder).containing(max(_NOT_LITERAL.split(pattern[len(folder) :]), key=len))
        else:
            candidates = self._listing(folder).by_name.get(name.lower(), [])
        return glob.globfilter(candidates, pattern, flags=_LOOSELY if loosely else glob.GLOBSTAR)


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

    def containing(self, text: str) -> list[str]:
        """Return the paths that contain this text, in any case."""
        found, text = [], text.lower()
        position = self._text.find(text)
        while 0 <= position < len(self._text):
            line = bisect(self._ends, position)
            found.append(self.paths[line])
            position = self._text.find(text, self._ends[line])
        return found

"""The files that a compiler sees in an op's sandbox, as the worker knows them without asking that sandbox."""

import os
import posixpath
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from tffarm.sources.tree import SourceTree
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver.caches.inputs import digest

_MAX_LINKS = 8


class SandboxFiles:
    """The source tree, which is the working folder, and the tools folder. Anything else counts as missing."""

    def __init__(self, tree: SourceTree, tools: BuildTools, shell: Shell, fixed_dirs: Sequence[str]) -> None:
        self._tree = tree
        self._sources = f"{shell.work / SOURCES}/"
        self._tools = str(tools.folder.root)
        self._fixed_dirs = tuple(fixed_dirs)
        self._in_tree = cache(lambda path: tree.resolve_inside(path.removeprefix(self._sources)))
        self._outline_digest = cache(lambda: digest(tree.outline()))
        self._on_worker = cache(self._find_on_worker)

    def is_file(self, path: str) -> bool:
        if (own := self._in_tree(path)) is not None:
            return self._tree.has_file(own)
        tool = self._on_worker(path)
        return bool(tool) and os.path.isfile(tool)  # noqa: PTH113

    def exists(self, path: str) -> bool:
        return self.is_file(path) or bool(self.names_in(path))

    def names_in(self, folder: str) -> Collection[str]:
        if (own := self._in_tree(folder)) is not None:
            return self._tree.names_in(own)
        with suppress(OSError):
            return os.listdir(self._on_worker(folder))  # noqa: PTH208
        return ()

    def read(self, path: str) -> bytes:
        if not self.is_file(path):
            raise FileNotFoundError(path)
        own = self._in_tree(path)
        return Path(self._on_worker(path)).read_bytes() if own is None else self._tree.read(own)

    def resolve(self, path: str) -> str:
        own = self._in_tree(path)
        return posixpath.normpath(path) if own is None else own

    def is_fixed(self, path: str) -> bool:
        return posixpath.normpath(path).startswith(self._fixed_dirs)

    def outline_digest(self) -> str:
        return self._outline_digest()

    def _find_on_worker(self, path: str) -> str:
        """Return the worker's path of something in the tools folder, or "". A link there may name a sandbox's path."""
        mounted = self._fixed_dirs[0]
        for _ in range(_MAX_LINKS):
            if "\0" in path or not path.startswith(mounted):
                break
            path = os.path.realpath(f"{self._tools}/{path.removeprefix(mounted)}")
            if path.startswith(f"{self._tools}/"):
                return path
        return ""

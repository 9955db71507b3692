"""The files that a compiler sees. A path is spelled as the compiler would: whole, or from its working folder."""

import os
import posixpath
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol


class Files(Protocol):
    def is_file(self, path: str) -> bool: ...

    def exists(self, path: str) -> bool: ...

    def names_in(self, folder: str) -> Collection[str]:
        """Return the names in a folder, or none if there is no such folder."""

    def read(self, path: str) -> bytes:
        """Raises OSError for a file that is missing, or that cannot be seen from here."""

    def resolve(self, path: str) -> str:
        """Return the path with no link in it."""

    def is_fixed(self, path: str) -> bool:
        """Return whether a path leads into a folder that is the same for every build with this toolchain."""

    def outline_digest(self) -> str | None:
        """Return a digest of all the paths that are not fixed, or None if they cannot be listed."""


class DiskFiles:
    """The files of this process."""

    def __init__(self, fixed_dirs: Sequence[str], work: str = "") -> None:
        """`work` is the sandbox's work folder, which may differ from build to build. Resolved paths leave it out."""
        self._fixed_dirs = tuple(fixed_dirs)
        self._work = work
        self.last_change = 0
        """The latest time, in nanoseconds, at which a file that was looked at had been changed."""

    def is_file(self, path: str) -> bool:
        try:
            status = os.stat(path)  # noqa: PTH116
        except (OSError, ValueError):
            return False
        if not self.is_fixed(path):
            self.last_change = max(self.last_change, status.st_ctime_ns if stat.S_ISREG(status.st_mode) else 0)
        return stat.S_ISREG(status.st_mode)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)  # noqa: PTH110

    def names_in(self, folder: str) -> Collection[str]:
        with suppress(OSError):
            return os.listdir(folder or ".")  # noqa: PTH208
        return ()

    def read(self, path: str) -> bytes:
        # Reading a pipe would take its text from the compiler.
        if not self.is_file(path) or path.startswith(("/dev/", "/proc/")):
            raise FileNotFoundError(path)
        return Path(path).read_bytes()

    def resolve(self, path: str) -> str:
        return os.path.realpath(path).removeprefix(self._work)

    def is_fixed(self, path: str) -> bool:
        return posixpath.normpath(path).startswith(self._fixed_dirs)

    def outline_digest(self) -> None:
        """Return None, since a build may make files anywhere."""


def found_in(files: Files, folders: Iterable[str], names: Iterable[str]) -> Iterator[str]:
    """Yield the path of each of these names that exists in each of these folders."""
    by_top: dict[str, list[str]] = {}
    for name in names:
        by_top.setdefault(name.partition("/")[0], []).append(name)
    for folder in folders:
        tops = sorted(by_top.keys() & {*files.names_in(folder), "", ".", ".."})
        yield from filter(files.exists, (posixpath.join(folder, name) for top in tops for name in by_top[top]))

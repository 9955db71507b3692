"""Atomic writes: a file or folder is made under a temporary name and then renamed, so no reader sees half of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4


@dataclass(frozen=True)
class Staged:
    """A temporary path, at which the caller makes a file, a link or a folder."""

    path: Path

    def commit(self, destination: Path) -> None:
        """Rename the path to the destination, which must be on the same file system, replacing any file there."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        self.path.replace(destination)


@contextmanager
def staged(folder: Path, name: str | None = None) -> Iterator[Staged]:
    """Yield an unused hidden path in the folder, and afterwards remove whatever is there and was not committed.

    A writer that holds a lock gives a fixed `name`, so that it also removes what a killed writer left.
    """
    path = folder / f".{name or uuid4().hex}.partial"
    _discard(path)
    try:
        yield Staged(path)
    finally:
        _discard(path)


@contextmanager
def replacing(destination: Path, name: str | None = None) -> Iterator[Path]:
    """Yield a temporary path that becomes the destination if the block ends without an error."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with staged(destination.parent, name) as partial:
        yield partial.path
        partial.commit(destination)


def replace_text(destination: Path, text: str, *, mode: int = 0o666) -> None:
    """Write a text file atomically. It has its `mode`, less the umask, before any of the text is in it."""
    with replacing(destination) as partial:
        partial.touch(mode)
        partial.write_text(text, "utf-8")


def _discard(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)

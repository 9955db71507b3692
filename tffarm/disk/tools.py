"""The folder of things that are public and never change: TensorFlow releases, toolchains and what is made from them."""

import math
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from tffarm.disk.atomic import replacing
from tffarm.disk.lru import size_of, trim

Progress = Callable[[str], None]
"""Told what slow work is going on. It may raise, to stop that work."""

MOUNT_POINT = PurePosixPath("/opt/tffarm")
"""Where every sandbox sees the folder, read-only."""

SECONDS_SAFE_FROM_EVICTION = 600
"""An entry that was used this recently may be in use still."""

_LAYOUT = "v1"
_SECONDS_BETWEEN_REMINDERS = 2


class Tools:
    """Each entry is made once, whoever asks at the same time, and appears whole or not at all."""

    def __init__(self, root: Path, limit: float = math.inf) -> None:
        """`limit` is for the evictable entries together. The least recently used go when a new one passes it."""
        self.root = root.resolve()
        self._limit = limit
        self._used: set[Path] = set()

    @property
    def package_cache(self) -> Path:
        """Each conda package, unpacked once. The entries that install it have hard links to its files."""
        return self.path("conda")

    def path(self, name: str) -> Path:
        return self.root / _LAYOUT / name

    def path_in_sandbox(self, path: Path) -> PurePosixPath:
        return MOUNT_POINT / path.relative_to(self.root)

    def find(self, name: str) -> Path | None:
        """The entry's folder, if it has been made. That counts as a use."""
        entry = self.path(name)
        self._used.add(entry)
        _touch(entry)
        return entry if entry.exists() else None

    def ensure(self, name: str, make: Callable[[Path], None], progress: Progress, *, evictable: bool = False) -> Path:
        """The entry's folder. If it is missing, `make` first fills an empty one."""
        if entry := self.find(name):
            return entry
        entry = self.path(name)
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(_beside(entry, "lock"))
        while not lock.is_locked:
            try:
                lock.acquire(timeout=_SECONDS_BETWEEN_REMINDERS)
            except Timeout:
                progress(f"Waiting for another build to prepare {name}")
        try:
            if not entry.exists():
                with replacing(entry, entry.name) as partial:
                    partial.mkdir()
                    make(partial)
                    if evictable:
                        _beside(entry, "size").write_text(str(size_of(partial)))
                    partial.touch()
        finally:
            lock.release()
        if evictable:
            self._evict()
        return entry

    def remove(self, name: str) -> None:
        """For an entry whose name nobody else knows."""
        shutil.rmtree(entry := self.path(name))
        for ending in ("lock", "size"):
            _beside(entry, ending).unlink(missing_ok=True)

    def touch_used(self) -> None:
        """Count all that was asked of this object as used again. Work that lasts calls this now and then."""
        for entry in list(self._used):
            _touch(entry)

    def _evict(self) -> None:
        self.touch_used()
        layout, spare = self.root / _LAYOUT, SECONDS_SAFE_FROM_EVICTION
        entries = (size.with_name(size.stem[1:]) for size in layout.glob("*/.*.size"))
        trim(entries, self._limit, grace_seconds=spare, measure=lambda e: int(_beside(e, "size").read_text() or 0))
        installed = {record.stem for record in layout.glob("*/*/conda-meta/*.json")}
        unused = (package for package in self.package_cache.glob("[!.]*/") if package.name not in installed)
        trim(unused, 0, grace_seconds=spare)


def _beside(entry: Path, ending: str) -> Path:
    return entry.with_name(f".{entry.name}.{ending}")


def _touch(entry: Path) -> None:
    # It may not be there, or be another user's.
    with suppress(OSError):
        os.utime(entry)

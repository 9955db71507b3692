"""The tools folder: a cache of public, immutable TensorFlow releases, toolchains and files derived from them."""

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
"""A callback that receives status messages during slow work. It may raise, to cancel that work."""

MOUNT_POINT = PurePosixPath("/opt/tffarm")
"""The path at which every sandbox mounts the tools folder, read-only."""

SECONDS_SAFE_FROM_EVICTION = 600
"""The grace period after an entry's last use, during which a build may still be using it."""

_LAYOUT = "v1"
_SECONDS_BETWEEN_REPORTS = 2


class Tools:
    """A cache of named folders. Each is created once and atomically, even if several processes need it at once."""

    def __init__(self, root: Path, limit: float = math.inf) -> None:
        """`limit` is the total size of the evictable entries. Beyond it, the least recently used are evicted."""
        self.root = root.resolve()
        self._limit = limit
        self._used: set[Path] = set()

    @property
    def package_cache(self) -> Path:
        """The folder in which each conda package is unpacked once. Entries that install it hard-link its files."""
        return self.path("conda")

    def path(self, name: str) -> Path:
        return self.root / _LAYOUT / name

    def path_in_sandbox(self, path: Path) -> PurePosixPath:
        return MOUNT_POINT / path.relative_to(self.root)

    def find(self, name: str) -> Path | None:
        """Return the entry's folder and mark it as used, or return None if it does not exist."""
        entry = self.path(name)
        self._used.add(entry)
        _touch(entry)
        return entry if entry.exists() else None

    def ensure(self, name: str, make: Callable[[Path], None], progress: Progress, *, evictable: bool = False) -> Path:
        """Return the entry's folder. If it is missing, first call `make` to fill an empty one."""
        found = self.find(name)
        if found:
            return found
        entry = self.path(name)
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(_sidecar(entry, "lock"))
        while not lock.is_locked:
            try:
                lock.acquire(timeout=_SECONDS_BETWEEN_REPORTS)
            except Timeout:
                progress(f"Waiting for another build to prepare {name}")
        try:
            if not entry.exists():
                with replacing(entry, entry.name) as partial:
                    partial.mkdir()
                    make(partial)
                    if evictable:
                        _sidecar(entry, "size").write_text(str(size_of(partial)))
                    partial.touch()
        finally:
            lock.release()
        if evictable:
            self._evict()
        return entry

    def remove(self, name: str) -> None:
        """Remove an entry. This takes no lock, so no other process may know the entry's name."""
        entry = self.path(name)
        shutil.rmtree(entry)
        for ending in ("lock", "size"):
            _sidecar(entry, ending).unlink(missing_ok=True)

    def touch_used(self) -> None:
        """Mark every entry that this object has looked up as used again. Long builds call this periodically."""
        for entry in list(self._used):
            _touch(entry)

    def _evict(self) -> None:
        self.touch_used()
        layout, grace = self.root / _LAYOUT, SECONDS_SAFE_FROM_EVICTION
        entries = (size.with_name(size.stem[1:]) for size in layout.glob("*/.*.size"))
        trim(entries, self._limit, grace_seconds=grace, measure=lambda e: int(_sidecar(e, "size").read_text() or 0))
        installed = {record.stem for record in layout.glob("*/*/conda-meta/*.json")}
        unused = (package for package in self.package_cache.glob("[!.]*/") if package.name not in installed)
        trim(unused, 0, grace_seconds=grace)


def _sidecar(entry: Path, ending: str) -> Path:
    return entry.with_name(f".{entry.name}.{ending}")


def _touch(entry: Path) -> None:
    # The entry may not exist, or may belong to another user.
    with suppress(OSError):
        os.utime(entry)

"""Least-recently-used eviction of files and folders. An entry's modification time is the time of its last use."""

import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from tffarm.disk.space import Disk


def size_of(entry: Path) -> int:
    """Return the size of a file, or the total size of the files in a folder. Links are not followed."""
    files = (Path(parent, name) for parent, _, names in os.walk(entry) for name in names) if entry.is_dir() else [entry]
    return sum(file.lstat().st_size for file in files)


def trim(
    entries: Iterable[Path], limit: float, *, grace_seconds: float = 0, measure: Callable[[Path], int] = size_of
) -> int:
    """Remove the least recently used entries until the rest are within `limit`, and return their size.

    No entry that was used within `grace_seconds` is removed. If the disk is low on space, the limit is lowered by
    `Disk.excess`.
    """
    found = []
    for entry in entries:
        with suppress(FileNotFoundError):
            found.append((entry.stat().st_mtime_ns, measure(entry), entry))
    total = sum(size for _, size, _ in found)
    if found:
        with suppress(FileNotFoundError):
            limit = min(limit, total - Disk.of(found[0][2].parent).excess(total))
    for _, size, entry in sorted(found):
        if total <= limit:
            break
        with suppress(FileNotFoundError):
            # Somebody may have used it since it was listed.
            if entry.stat().st_mtime > time.time() - grace_seconds:
                continue
            _remove(entry)
        total -= size
    return total


def _remove(entry: Path) -> None:
    if entry.is_dir():
        # Rename it first, so that no reader finds a half-deleted folder.
        shutil.rmtree(entry.rename(entry.with_name(f".{uuid4().hex}.gone")))
    else:
        entry.unlink()

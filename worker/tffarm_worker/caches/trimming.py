"""Keeping a cache within its size. An entry's modification time is when it was last used."""

import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def trim(entries: Iterable[Path], limit: int, *, spare_seconds: float = 0) -> None:
    """Remove the files or folders that were used longest ago, but none used within `spare_seconds`."""
    found = []
    for entry in entries:
        with suppress(FileNotFoundError):
            files = list(entry.iterdir()) if entry.is_dir() else [entry]
            found.append((entry.stat().st_mtime, sum(file.stat().st_size for file in files), entry))
    total = sum(size for _, size, _ in found)
    for used_at, size, entry in sorted(found):
        if total <= limit or used_at > time.time() - spare_seconds:
            return
        total -= size
        with suppress(FileNotFoundError):
            # A folder goes out of sight first, so that nobody finds half of it.
            shutil.rmtree(entry.rename(entry.with_name(f".{entry.name}.gone"))) if entry.is_dir() else entry.unlink()

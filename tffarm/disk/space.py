"""A file system's free space, and the thresholds at which caches evict and writes are refused."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_LARGEST_FLOOR = 5 << 30
_LARGEST_MARGIN = 64 << 20


@dataclass(frozen=True, kw_only=True)
class Disk:
    total: int
    free: int

    @classmethod
    def of(cls, path: Path) -> Self:
        usage = shutil.disk_usage(path)
        return cls(total=usage.total, free=usage.free)

    @property
    def floor(self) -> int:
        """The low-water mark of free space, below which the store and the caches evict."""
        return min(_LARGEST_FLOOR, self.total // 10)

    @property
    def margin(self) -> int:
        """The free space that blobs may never use, so that a database on the same disk can still be written."""
        return min(_LARGEST_MARGIN, self.total // 40)

    @property
    def is_full(self) -> bool:
        return self.free < self.margin

    def excess(self, size: int, min_free: int | None = None) -> int:
        """Return how many bytes a cache of this size should evict to leave `min_free` free, by default `floor`.

        A cache is never asked to shrink below `floor` bytes: one that small is not the reason that the disk is full.
        """
        shortage = (self.floor if min_free is None else min_free) - self.free
        return max(0, min(shortage, size - self.floor))

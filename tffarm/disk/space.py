"""How much room a file system has, and how much of it the farm leaves alone."""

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
        """The free space below which the store and the caches evict."""
        return min(_LARGEST_FLOOR, self.total // 10)

    @property
    def margin(self) -> int:
        """The free space that no blob may take, so that a database on the same disk can still be written."""
        return min(_LARGEST_MARGIN, self.total // 40)

    @property
    def is_full(self) -> bool:
        return self.free < self.margin

    def excess(self, size: int, min_free: int | None = None) -> int:
        """How much a cache of this size should evict, to leave `min_free` free or else the floor.

        A cache may always be as large as the floor: a disk that is short with so little in it is not its doing.
        """
        shortage = (self.floor if min_free is None else min_free) - self.free
        return max(0, min(shortage, size - self.floor))

"""A folder of files within a size limit. Those unused for longest go first."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import IO

from tffarm.disk.atomic import replacing
from tffarm.disk.lru import trim
from tffarm.disk.space import Disk

# Trimming to below the limit spares the writes that follow from each walking the folder.
_TRIMMED_TO = 0.9


class FileCache:
    """Several processes may share the folder. Each notices the others' files when it next trims."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.limit = limit
        self._folder = folder
        self._lock = Lock()
        self._size: int | None = None

    def open(self, name: str) -> IO[bytes] | None:
        """An open file stays readable even if it is evicted."""
        with suppress(FileNotFoundError):
            os.utime(self._folder / name)
            return (self._folder / name).open("rb")
        return None

    def touch(self, name: str) -> bool:
        """Count the file as used. False if it is not there."""
        with suppress(FileNotFoundError):
            os.utime(self._folder / name)
            return True
        return False

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        """The file appears, whole, only if the block ends without an error."""
        path = self._folder / name
        with replacing(path) as partial, partial.open("w+b") as file:
            yield file
            size = file.seek(0, os.SEEK_END)
            os.fsync(file.fileno())
        with self._lock:
            self._size = trim(self._files(), math.inf) if self._size is None else self._size + size
            limit = min(self.limit, self._size - Disk.of(self._folder).excess(self._size))
            if self._size > limit:
                others = (other for other in self._files() if other != path)
                self._size = size + trim(others, limit * _TRIMMED_TO - size)

    def _files(self) -> Iterator[Path]:
        return (Path(parent, name) for parent, _, names in os.walk(self._folder) for name in names)

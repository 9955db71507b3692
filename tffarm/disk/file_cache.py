"""A size-limited cache of files, which evicts the least recently used."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import IO

from tffarm.disk.atomic import staged
from tffarm.disk.lru import trim
from tffarm.disk.space import Disk

# Trim to this fraction of the limit, so that the next writes do not each have to walk the folder.
_TRIMMED_TO = 0.9


class FileCache:
    """A folder of cached files that several processes may share. Each counts the others' files when it next trims."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.limit = limit
        self._folder = folder
        self._lock = Lock()
        self._size: int | None = None

    def open(self, name: str) -> IO[bytes] | None:
        """Open a file and mark it as used, or return None on a miss. It stays readable even if it is then evicted."""
        with suppress(FileNotFoundError):
            os.utime(self._folder / name)
            return (self._folder / name).open("rb")
        return None

    def touch(self, name: str) -> bool:
        """Mark a file as used, and return whether it exists."""
        with suppress(FileNotFoundError):
            os.utime(self._folder / name)
            return True
        return False

    def writing(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """Return a file to write. It enters the cache atomically, and only if the block ends without an error."""
        return self.writing_as(lambda: name)

    @contextmanager
    def writing_as(self, name: Callable[[], str]) -> Iterator[IO[bytes]]:
        """Yield a file to write, whose name is asked for once the block has ended."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with staged(self._folder) as partial, partial.path.open("w+b") as file:
            yield file
            size = file.seek(0, os.SEEK_END)
            os.fsync(file.fileno())
            path = self._folder / name()
            partial.commit(path)
        with self._lock:
            self._size = trim(self._files(), math.inf) if self._size is None else self._size + size
            limit = min(self.limit, self._size - Disk.of(self._folder).excess(self._size))
            if self._size > limit:
                others = (other for other in self._files() if other != path)
                self._size = size + trim(others, limit * _TRIMMED_TO - size)

    def _files(self) -> Iterator[Path]:
        return (Path(parent, name) for parent, _, names in os.walk(self._folder) for name in names)

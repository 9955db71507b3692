"""A folder of files within a size limit. Those unused for longest go first."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import IO
from uuid import uuid4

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
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid4().hex}.partial")
        try:
            with partial.open("w+b") as file:
                yield file
                size = file.seek(0, os.SEEK_END)
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        with self._lock:
            self._size = self._trim(path) if self._size is None or self._size + size > self.limit else self._size + size

    def _trim(self, newest: Path) -> int:
        files = []
        for parent, _, names in os.walk(self._folder):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    files.append((status.st_mtime_ns, status.st_size, path))
        total = sum(size for _, size, _ in files)
        goal = self.limit * _TRIMMED_TO if total > self.limit else total
        for _, size, path in sorted(files):
            if total > goal and path != newest:
                path.unlink(missing_ok=True)
                total -= size
        return total

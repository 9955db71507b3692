"""Blobs as files."""

import errno
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from tffarm.errors import DiskFullError, UnavailableError
from tffarm.storage.blobs import Blob, MissingBlobError, location

# Left free, so that a database on the same disk can still record that a build failed.
_RESERVE_BYTES = 64 << 20
_SECONDS_TO_TAKE_A_LOCK = 2


class FolderBackend:
    reads_outlast_deletion = True
    chunk_bytes = 1 << 20

    def __init__(self, root: Path) -> None:
        self._root = root
        self._partial = root / "v1/partial"
        self._partial.mkdir(parents=True, exist_ok=True)

    def write(self, chunks: Iterable[bytes], reserve: Callable[[Blob], None]) -> Blob:
        partial = self._partial / uuid4().hex
        digest = hashlib.sha256()
        try:
            with _on_disk("written"), partial.open("wb") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                room = self._room()
                for chunk in chunks:
                    if file.tell() + len(chunk) > room:
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                    digest.update(chunk)
                    file.write(chunk)
                blob = Blob(digest.hexdigest(), file.tell())
                file.flush()
                os.fsync(file.fileno())
                reserve(blob)
                path = self._root / location(blob.sha256)
                path.parent.mkdir(parents=True, exist_ok=True)
                partial.replace(path)
                _sync_folder(path.parent)
        finally:
            partial.unlink(missing_ok=True)
        return blob

    def open(self, sha256: str) -> "_FileReader":
        with _on_disk("read"):
            try:
                return _FileReader(self._root / location(sha256))
            except FileNotFoundError as error:
                # A volume that is not mounted has lost nothing.
                self.ping()
                raise MissingBlobError(sha256) from error

    def delete(self, sha256: str) -> None:
        with _on_disk("written"):
            (self._root / location(sha256)).unlink(missing_ok=True)

    def sweep(self) -> None:
        """A live writer holds a lock on its file."""
        for partial in self._partial.glob("*"):
            with suppress(OSError), partial.open("r+b") as file:
                if time.time() - partial.stat().st_mtime > _SECONDS_TO_TAKE_A_LOCK:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    partial.unlink()

    def ping(self) -> None:
        with _on_disk("read"):
            self._partial.stat()

    def _room(self) -> int:
        disk = shutil.disk_usage(self._partial)
        return disk.free - min(_RESERVE_BYTES, disk.total // 10)


class _FileReader:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self.size = os.fstat(self._file.fileno()).st_size

    def read(self, offset: int, length: int) -> bytes:
        with _on_disk("read"):
            return os.pread(self._file.fileno(), length, offset)

    def close(self) -> None:
        self._file.close()


@contextmanager
def _on_disk(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError("The blob store's disk is full. Run `tffarm gc --max-size`, or enlarge it.") from error
        raise UnavailableError(f"The blob store cannot be {action}: {error.strerror}.") from error


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

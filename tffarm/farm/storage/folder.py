"""The back end that keeps blobs as files in a folder."""

import errno
import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from tffarm.disk.atomic import staged
from tffarm.disk.digests import Blob
from tffarm.disk.space import Disk
from tffarm.errors import HOW_TO_MAKE_ROOM, DiskFullError, UnavailableError
from tffarm.farm.storage.blobs import MissingBlobError, location

_SECONDS_TO_TAKE_A_LOCK = 2


class FolderBackend:
    keeps_files = True
    chunk_bytes = 1 << 20

    def __init__(self, root: Path, make_room: Callable[[int], object] = lambda size: None) -> None:
        """`make_room` is asked to free that many bytes when a write would fill the disk."""
        self._root = root
        self._make_room = make_room
        self._partial = root / "v1/partial"
        self._partial.mkdir(parents=True, exist_ok=True)

    def write(self, chunks: Iterable[bytes], reserve: Callable[[Blob], None]) -> Blob:
        digest = hashlib.sha256()
        with _on_disk("written"), staged(self._partial) as partial, partial.path.open("wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            room = 0
            for chunk in chunks:
                if len(chunk) > room:
                    room = self._room_for(len(chunk))
                room -= len(chunk)
                digest.update(chunk)
                file.write(chunk)
            blob = Blob(digest.hexdigest(), file.tell())
            file.flush()
            os.fsync(file.fileno())
            reserve(blob)
            path = self._root / location(blob.sha256)
            partial.commit(path)
            _sync_folder(path.parent)
        return blob

    def open(self, sha256: str) -> "_FileReader":
        with _on_disk("read"):
            try:
                return _FileReader(self._root / location(sha256))
            except FileNotFoundError as error:
                # A volume that is not mounted has lost nothing.
                self.ping()
                raise MissingBlobError(sha256) from error

    def signed_url(self, sha256: str, lifetime: timedelta) -> None:
        """Return None, since only the farm serves its folder."""

    def delete(self, sha256: str) -> None:
        with _on_disk("written"):
            (self._root / location(sha256)).unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove the partial files that are not locked. A live writer holds a lock on its file."""
        for partial in self._partial.glob("*"):
            with suppress(OSError), partial.open("r+b") as file:
                if time.time() - partial.stat().st_mtime > _SECONDS_TO_TAKE_A_LOCK:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    partial.unlink()

    def ping(self) -> None:
        with _on_disk("read"):
            self._partial.stat()

    def disk(self) -> Disk:
        with _on_disk("read"):
            return Disk.of(self._partial)

    def _room_for(self, size: int) -> int:
        """Return how many bytes may be written now, which is at least `size`, or else raise ENOSPC."""
        disk = self.disk()
        shortage = disk.margin + size - disk.free
        if shortage > 0:
            # Free a little more than is needed, or the disk would count as full again at once.
            self._make_room(shortage + disk.margin // 4)
            disk = self.disk()
        if disk.free - disk.margin < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # Other processes write too, so the free space is measured again well before the margin is used up.
        return max(size, min(disk.free - disk.margin, disk.margin // 4))


class _FileReader:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self.descriptor = self._file.fileno()
        self.size = os.fstat(self.descriptor).st_size

    def read(self, offset: int, length: int) -> bytes:
        with _on_disk("read"):
            return os.pread(self.descriptor, length, offset)

    def close(self) -> None:
        self._file.close()


@contextmanager
def _on_disk(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(f"The blob store's disk is full. {HOW_TO_MAKE_ROOM}") from error
        raise UnavailableError(f"The blob store cannot be {action}: {error.strerror}.") from error


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""The blob store: a back end holds the bytes, the database lists the blobs, and reads are verified."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from threading import Thread
from typing import IO

from isal import isal_zlib

from tffarm.disk.digests import Blob
from tffarm.farm.db import ledger
from tffarm.farm.db.database import Database
from tffarm.farm.storage.blobs import Backend, DamagedBlobError, LostBlobError, MissingBlobError, Reader

logger = logging.getLogger(__name__)


@dataclass
class _Crc32:
    """A CRC-32 with the interface of hashlib's hashes."""

    value: int = 0

    def update(self, data: bytes) -> None:
        self.value = isal_zlib.crc32(data, self.value)

    def hexdigest(self) -> str:
        return f"{self.value:08x}"


@dataclass(frozen=True)
class BlobFile:
    """A blob's open file, which is being checked while its bytes are sent."""

    descriptor: int
    require_sound: Callable[[], None]
    """Waits for the check. Raises LostBlobError if the file is damaged."""
    close: Callable[[], None]


class Store:
    def __init__(self, backend: Backend, database: Database) -> None:
        self.backend = backend
        self._database = database
        self._checks: dict[tuple[str, tuple[int, ...]], Future[None]] = {}

    def put(self, chunks: Iterable[bytes]) -> Blob:
        """Store a blob. It is kept for an hour, and after that for as long as a build uses it."""
        crc32 = _Crc32()

        def summed() -> Iterator[bytes]:
            for chunk in chunks:
                crc32.update(chunk)
                yield chunk

        return self.backend.write(summed(), lambda blob: ledger.reserve(self._database, blob, crc32.value))

    def open(self, sha256: str) -> IO[bytes]:
        """Return a verified temporary copy of a blob, so that the bytes cannot change after the check."""
        copy = TemporaryFile()  # noqa: SIM115
        # A blob that one worker misses may be on a volume that it has not mounted.
        with self._retiring(sha256, DamagedBlobError), closing(self.backend.open(sha256)) as reader:
            copy.writelines(self._chunks(reader, sha256, range(reader.size)))
        copy.seek(0)
        return copy

    def stream(self, blob: Blob, part: range) -> Generator[bytes, None, None]:
        """Yield a range of a blob. For a whole blob, the last chunk is yielded only if the checksum is right."""
        # SHA-256 would be slower than the network.
        crc32 = ledger.crc32_of(self._database, blob.sha256) if len(part) > self.backend.chunk_bytes else None
        with self._retiring(blob.sha256, LostBlobError):
            yield from self._stream(blob, part, crc32)

    def open_file(self, blob: Blob, part: range) -> BlobFile | None:
        """Open a blob for the kernel to send a range of it, or return None if the back end keeps no files."""
        if not self.backend.keeps_files:
            return None
        with self._retiring(blob.sha256, LostBlobError):
            reader = self._open(blob)
        descriptor = reader.descriptor
        assert descriptor is not None
        if len(part) < blob.size:
            return BlobFile(descriptor, lambda: None, reader.close)
        stamp = _stamp(descriptor)
        check = self._check_in_background(blob, stamp)

        def require_sound() -> None:
            # A blob that is evicted meanwhile is missing for the shared check, and its deletion changes the stamp.
            if check.exception() or _stamp(descriptor) != stamp:
                with self._retiring(blob.sha256, DamagedBlobError):
                    self._check(reader, blob)

        return BlobFile(descriptor, require_sound, reader.close)

    def signed_url(self, blob: Blob) -> str | None:
        """Return an address in the back end, if it has such. The blob is kept for as long as that is valid."""
        url = self.backend.signed_url(blob.sha256, ledger.HOLD_FOR_READING / 2)
        return url if url and ledger.hold_for_reading(self._database, blob.sha256) else None

    def fault(self, blob: Blob) -> LostBlobError | None:
        """Read a whole blob and return the error if it is missing or damaged. Nothing is changed."""
        try:
            for _ in self._stream(blob, range(blob.size)):
                pass
        except LostBlobError as error:
            return error
        return None

    def retire(self, sha256: str) -> list[str]:
        """Forget a lost blob, and evict and return the builds whose artifact it was, so that they can be rebuilt."""
        builds = ledger.retire(self._database, sha256, self.backend.delete)
        for build_id in builds:
            logger.error("The blob %s is lost, so the build is retired.", sha256, extra={"build_id": build_id})
        return builds

    def _stream(self, blob: Blob, part: range, crc32: int | None = None) -> Iterator[bytes]:
        with closing(self._open(blob)) as reader:
            yield from self._chunks(reader, blob.sha256, part, crc32)

    def _open(self, blob: Blob) -> Reader:
        reader = self.backend.open(blob.sha256)
        if reader.size != blob.size:
            reader.close()
            raise DamagedBlobError(blob.sha256)
        return reader

    def _check(self, reader: Reader, blob: Blob) -> None:
        for _ in self._chunks(reader, blob.sha256, range(blob.size), ledger.crc32_of(self._database, blob.sha256)):
            pass

    def _check_in_background(self, blob: Blob, stamp: tuple[int, ...]) -> Future[None]:
        """Start to check a file, or join the check that is reading it now. No result is kept for later downloads."""
        own: Future[None] = Future()
        check = self._checks.setdefault((blob.sha256, stamp), own)

        def run() -> None:
            try:
                with closing(self._open(blob)) as reader:
                    # The file may have been replaced by a sound one.
                    if reader.descriptor is None or _stamp(reader.descriptor) != stamp:
                        raise MissingBlobError(blob.sha256)
                    self._check(reader, blob)
                own.set_result(None)
            except Exception as error:
                own.set_exception(error)
            finally:
                del self._checks[blob.sha256, stamp]

        if check is own:
            Thread(target=run, name="blob check", daemon=True).start()
        return check

    def _chunks(self, reader: Reader, sha256: str, part: range, crc32: int | None = None) -> Iterator[bytes]:
        checksum = hashlib.sha256() if crc32 is None else _Crc32()
        expected = sha256 if crc32 is None else _Crc32(crc32).hexdigest()
        is_whole = len(part) == reader.size
        step = self.backend.chunk_bytes
        needs_hold = len(part) > step and not self.backend.keeps_files
        renew_at = time.monotonic()
        for offset in part[::step] or [part.start]:
            if needs_hold and time.monotonic() >= renew_at:
                renew_at = time.monotonic() + ledger.HOLD_FOR_READING.total_seconds() / 10
                if not ledger.hold_for_reading(self._database, sha256):
                    raise MissingBlobError(sha256)
            length = min(step, part.stop - offset)
            chunk = reader.read(offset, length) if length else b""
            if is_whole:
                checksum.update(chunk)
            if len(chunk) != length or (is_whole and offset + length == part.stop and checksum.hexdigest() != expected):
                raise DamagedBlobError(sha256)
            yield chunk

    @contextmanager
    def _retiring(self, sha256: str, kind: type[LostBlobError]) -> Iterator[None]:
        try:
            yield
        except kind:
            self.retire(sha256)
            raise


def _stamp(descriptor: int) -> tuple[int, ...]:
    """Return what any write to a file changes."""
    status = os.fstat(descriptor)
    return status.st_ino, status.st_size, status.st_ctime_ns

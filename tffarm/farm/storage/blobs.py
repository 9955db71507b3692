"""What a build needs of the store, and what the store needs of a place that keeps bytes."""

from collections.abc import Callable, Iterable
from typing import IO, Protocol

from tffarm.disk.digests import Blob
from tffarm.disk.space import Disk
from tffarm.errors import UnavailableError


class LostBlobError(UnavailableError):
    """The store answers, but not with these bytes."""


class MissingBlobError(LostBlobError):
    def __init__(self, sha256: str) -> None:
        super().__init__(f"The blob {sha256} is missing. Do the API and every worker use the same store?")


class DamagedBlobError(LostBlobError):
    def __init__(self, sha256: str) -> None:
        super().__init__(f"The blob {sha256} is damaged.")


class BlobStore(Protocol):
    def put(self, chunks: Iterable[bytes]) -> Blob:
        """Store the bytes durably. A reader sees all of them or none."""

    def open(self, sha256: str) -> IO[bytes]:
        """The bytes, checked against their digest. Raises LostBlobError."""


class Reader(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, length: int) -> bytes: ...

    def close(self) -> None: ...


class Backend(Protocol):
    """It trusts whatever it reads, and does not know which blobs are needed."""

    @property
    def reads_outlast_deletion(self) -> bool: ...

    @property
    def chunk_bytes(self) -> int:
        """How much is best read at a time."""

    def write(self, chunks: Iterable[bytes], reserve: Callable[[Blob], None]) -> Blob:
        """`reserve` is called once the digest is known, before the blob appears."""

    def open(self, sha256: str) -> Reader:
        """Raises MissingBlobError."""

    def delete(self, sha256: str) -> None:
        """It is no error if there is no such blob."""

    def sweep(self) -> None:
        """Remove what dead writers left."""

    def ping(self) -> None:
        """Raises UnavailableError."""

    def disk(self) -> Disk | None:
        """The file system that holds the blobs, if they lie on one."""


def location(sha256: str) -> str:
    """The same in a folder and in a bucket, so that one can be copied to the other."""
    return f"v1/sha256/{sha256[:2]}/{sha256}"

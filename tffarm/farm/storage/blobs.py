"""The interfaces of the blob store and of its back ends, and their errors."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import IO, Protocol

from tffarm.disk.digests import Blob
from tffarm.disk.space import Disk
from tffarm.errors import UnavailableError


class LostBlobError(UnavailableError):
    """The store is reachable, but a blob is missing or damaged."""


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
        """Open a blob, after checking it against its digest. Raises LostBlobError."""


class Reader(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def descriptor(self) -> int | None:
        """The open file, if the blob is one."""

    def read(self, offset: int, length: int) -> bytes: ...

    def close(self) -> None: ...


class Backend(Protocol):
    """Where the bytes are kept. A back end verifies nothing, and does not know which blobs are in use."""

    @property
    def keeps_files(self) -> bool:
        """Whether a blob is a file, which stays readable after its deletion once it is open."""

    @property
    def chunk_bytes(self) -> int:
        """The best size for one read."""

    def write(self, chunks: Iterable[bytes], reserve: Callable[[Blob], None]) -> Blob:
        """Store a blob. `reserve` is called once its digest is known, before it becomes visible."""

    def open(self, sha256: str) -> Reader:
        """Open a blob for reading. Raises MissingBlobError."""

    def signed_url(self, sha256: str, lifetime: timedelta) -> str | None:
        """Return an address from which anybody can fetch the blob for a while, if the back end has such."""

    def delete(self, sha256: str) -> None:
        """Delete a blob, if it exists."""

    def sweep(self) -> None:
        """Remove the partial files of writers that died."""

    def ping(self) -> None:
        """Raise UnavailableError unless the back end is reachable."""

    def disk(self) -> Disk | None:
        """Return the size and free space of the blobs' file system, or None for a bucket."""


def location(sha256: str) -> str:
    """Return a blob's relative path. Folders and buckets share the layout, so one can be copied to the other."""
    return f"v1/sha256/{sha256[:2]}/{sha256}"

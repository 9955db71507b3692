"""What the farm needs of a store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from tffarm.errors import UnavailableError


@dataclass(frozen=True)
class Blob:
    sha256: str
    size: int


class MissingBlobError(UnavailableError):
    pass


class BlobStore(Protocol):
    def put(self, chunks: Iterable[bytes]) -> Blob:
        """Store the bytes durably. A reader sees all of them or none."""

    def open(self, sha256: str) -> IO[bytes]:
        """Raises MissingBlobError."""

    def local_path(self, sha256: str) -> Path:
        """Raises MissingBlobError."""


def chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            yield chunk

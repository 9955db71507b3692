"""The tar writer. No times or owners' names go in, so the same members always give the same bytes."""

import errno
import io
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Link:
    """A symbolic link."""

    target: PurePosixPath | str


@dataclass(frozen=True)
class Folder:
    """A folder. Only one that is empty, or needs its own mode or owner, has to be a member."""


@dataclass(frozen=True)
class Stream:
    """A regular file whose bytes are read only as the tar is written."""

    size: int
    chunks: Iterable[bytes]

    @classmethod
    def of(cls, file: IO[bytes]) -> "Stream":
        """Read an open file from its start."""
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        return cls(size, _read(file, size))


Content = str | Path | Stream | Link | Folder
"""What a member holds. A `str` is a file's text, and a `Path` is a local file to read."""


@dataclass(frozen=True)
class Member:
    name: str
    content: Content
    mode: int = 0o644
    owner: int = 0
    """The member's user id, which is also its group id."""


def tar_chunks(members: Iterable[Member]) -> Iterator[bytes]:
    """Yield a GNU tar of the members, in their order. Memory use does not depend on their sizes."""
    for member in members:
        header = tarfile.TarInfo(member.name)
        header.mode, header.uid, header.gid = member.mode, member.owner, member.owner
        match member.content:
            case Link(target):
                header.type, header.linkname = tarfile.SYMTYPE, str(target)
                yield from _entry(header, Stream(0, ()))
            case Folder():
                header.type = tarfile.DIRTYPE
                yield from _entry(header, Stream(0, ()))
            case Path() as path:
                with path.open("rb") as file:
                    yield from _entry(header, Stream.of(file))
            case str() as text:
                yield from _entry(header, Stream.of(io.BytesIO(text.encode())))
            case Stream() as stream:
                yield from _entry(header, stream)
    yield bytes(2 * tarfile.BLOCKSIZE)


def write_tar(members: Iterable[Member], file: IO[bytes]) -> None:
    """Write the tar to a file, padded to whole records as the program `tar` pads it.

    All writes but the last have one size, since a parallel compressor cuts its blocks where the writes end.
    """
    pending, size = bytearray(), 0
    for chunk in tar_chunks(members):
        pending += chunk
        size += len(chunk)
        while len(pending) > _CHUNK_BYTES:
            file.write(pending[:_CHUNK_BYTES])
            del pending[:_CHUNK_BYTES]
    file.write(pending + bytes(-size % tarfile.RECORDSIZE))


def _entry(header: tarfile.TarInfo, body: Stream) -> Iterator[bytes]:
    header.size = body.size
    yield header.tobuf(tarfile.GNU_FORMAT, "utf-8")
    yield from body.chunks
    padding = -body.size % tarfile.BLOCKSIZE
    if padding:
        yield bytes(padding)


def _read(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield exactly `size` bytes, which the header has promised, even if the file changes meanwhile."""
    while size:
        chunk = file.read(min(size, _CHUNK_BYTES))
        if not chunk:
            raise OSError(errno.EIO, "it became shorter while it was read", getattr(file, "name", None))
        size -= len(chunk)
        yield chunk

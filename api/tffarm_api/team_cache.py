"""The store behind Bazel's HTTP cache protocol.

Developers' machines write to it, so it is not trusted, and the farm's builds never read it.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import IO, Literal

from tffarm.disk.file_cache import FileCache
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.farm.protobuf import fields

DIGEST_PATTERN = r"^[0-9a-f]{64}$"

Section = Literal["ac", "cas"]
"""The action cache (results, by the action's digest), or the content-addressed store (the results' files)."""

_MAX_RESULT_BYTES = 16 << 20
_MAX_LISTING_BYTES = 64 << 20
_EMPTY = hashlib.sha256().hexdigest()


# The field numbers of the messages in Bazel's remote_execution.proto.
class _ActionResult(IntEnum):
    OUTPUT_FILES = 2
    OUTPUT_DIRECTORIES = 3
    STDOUT_DIGEST = 6
    STDERR_DIGEST = 8


class _OutputFile(IntEnum):
    DIGEST = 2


class _OutputDirectory(IntEnum):
    TREE_DIGEST = 3
    ROOT_DIRECTORY_DIGEST = 5


class _Tree(IntEnum):
    ROOT = 1
    CHILDREN = 2


class _Directory(IntEnum):
    FILES = 1
    DIRECTORIES = 2


class _Node(IntEnum):
    """The field numbers that FileNode and DirectoryNode share."""

    DIGEST = 2


class _Digest(IntEnum):
    HASH = 1


@dataclass(frozen=True)
class Entry:
    toolchain: str
    section: Section
    digest: str

    @property
    def name(self) -> str:
        return f"{self.toolchain}/{self.section}/{self.digest[:2]}/{self.digest}"


@dataclass(frozen=True, kw_only=True)
class _Outputs:
    """The hashes that an ActionResult refers to. A Tree lists a whole folder, and a Directory one level of it."""

    files: list[str]
    trees: list[str]
    directories: list[str]


class TeamCache:
    def __init__(self, data_dir: Path, limit: int) -> None:
        self._files = FileCache(data_dir / "bazel/team-cache/v1", limit)

    def open(self, entry: Entry) -> IO[bytes] | None:
        """Open an entry, or return None on a miss.

        A result whose files have been evicted is a miss too: Bazel would accept it, and fail later.
        """
        file = self._files.open(entry.name)
        if file and entry.section == "ac":
            if not self._is_complete(entry.toolchain, file.read()):
                file.close()
                return None
            file.seek(0)
        return file

    def put(self, entry: Entry, chunks: Iterable[bytes]) -> None:
        limit = min(self._files.limit, _MAX_RESULT_BYTES) if entry.section == "ac" else self._files.limit
        with self._files.writing(entry.name) as file:
            digest = hashlib.sha256()
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > limit:
                    raise TooLargeError(f"The entry passes the cache's limit of {limit:,} bytes.")
            if entry.section == "ac":
                file.seek(0)
                try:
                    _outputs_of(file.read())
                except ValueError as error:
                    raise InvalidInputError(f"The body is not one of Bazel's action results: {error}.") from error
            elif digest.hexdigest() != entry.digest:
                raise InvalidInputError(f"The body's SHA-256 is {digest.hexdigest()}, not the one in the address.")

    def _is_complete(self, toolchain: str, result: bytes) -> bool:
        """Return whether all of a result's files are stored, including those in its folders. Mark each as used."""
        try:
            outputs = _outputs_of(result)
            folders = self._folders(toolchain, outputs)
            files = outputs.files + [
                file for folder in folders for file in _hashes_in(fields(folder)[_Directory.FILES], _Node.DIGEST)
            ]
        except ValueError:
            return False
        return all(self._files.touch(Entry(toolchain, "cas", digest).name) for digest in set(files))

    def _folders(self, toolchain: str, outputs: _Outputs) -> Iterator[bytes]:
        """Yield the Directory messages of the output folders, at every depth."""
        for digest in set(outputs.trees):
            tree = fields(self._listing(toolchain, digest))
            yield from tree[_Tree.ROOT] + tree[_Tree.CHILDREN]
        seen = set(outputs.directories)
        pending = list(seen)
        while pending:
            folder = self._listing(toolchain, pending.pop())
            yield folder
            below = set(_hashes_in(fields(folder)[_Directory.DIRECTORIES], _Node.DIGEST)) - seen
            seen |= below
            pending += below

    def _listing(self, toolchain: str, digest: str) -> bytes:
        file = self._files.open(Entry(toolchain, "cas", digest).name)
        if file is None:
            raise ValueError("a folder's listing is missing")
        with file:
            if os.fstat(file.fileno()).st_size > _MAX_LISTING_BYTES:
                raise ValueError("a folder's listing is too large")
            return file.read()


def _outputs_of(result: bytes) -> _Outputs:
    parts = fields(result)
    return _Outputs(
        files=[
            *_hashes(parts[_ActionResult.STDOUT_DIGEST] + parts[_ActionResult.STDERR_DIGEST]),
            *_hashes_in(parts[_ActionResult.OUTPUT_FILES], _OutputFile.DIGEST),
        ],
        trees=_hashes_in(parts[_ActionResult.OUTPUT_DIRECTORIES], _OutputDirectory.TREE_DIGEST),
        directories=_hashes_in(parts[_ActionResult.OUTPUT_DIRECTORIES], _OutputDirectory.ROOT_DIRECTORY_DIGEST),
    )


def _hashes_in(messages: Iterable[bytes], field: IntEnum) -> list[str]:
    """Return the hashes of the Digest messages in that field of these messages."""
    return _hashes(digest for message in messages for digest in fields(message)[field])


def _hashes(digests: Iterable[bytes]) -> list[str]:
    """Return the hashes of Digest messages. The empty file's is left out, since Bazel never requests it."""
    hashes = [text.decode() for digest in digests for text in fields(digest)[_Digest.HASH]]
    if not all(re.fullmatch(DIGEST_PATTERN, text) for text in hashes):
        raise ValueError("a digest in it is not a SHA-256")
    return [text for text in hashes if text != _EMPTY]

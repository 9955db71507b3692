"""The store behind Bazel's HTTP cache protocol. Developers' machines write it, so no build of the farm reads it."""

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
"""The results of actions, by the action's digest; and their files, by content."""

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
    """Both FileNode and DirectoryNode."""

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
    """The hashes that an action's result names. A tree lists a whole folder, and a directory one level of it."""

    files: list[str]
    trees: list[str]
    directories: list[str]


class TeamCache:
    def __init__(self, data_dir: Path, limit: int) -> None:
        self._files = FileCache(data_dir / "bazel/team-cache/v1", limit)

    def open(self, entry: Entry) -> IO[bytes] | None:
        """A result whose files have been evicted is a miss: Bazel would take it, and fail later."""
        file = self._files.open(entry.name)
        if file and entry.section == "ac":
            if not self._is_whole(entry.toolchain, file.read()):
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

    def _is_whole(self, toolchain: str, result: bytes) -> bool:
        """Whether every file of a result is stored, down to those in its folders. Each counts as used."""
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
        """The Directory messages of the output folders, at every depth."""
        for digest in set(outputs.trees):
            tree = fields(self._listing(toolchain, digest))
            yield from tree[_Tree.ROOT] + tree[_Tree.CHILDREN]
        seen = set(outputs.directories)
        ahead = list(seen)
        while ahead:
            folder = self._listing(toolchain, ahead.pop())
            yield folder
            below = set(_hashes_in(fields(folder)[_Directory.DIRECTORIES], _Node.DIGEST)) - seen
            seen |= below
            ahead += below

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
    """The hashes of the digests that these messages have in that field."""
    return _hashes(digest for message in messages for digest in fields(message)[field])


def _hashes(digests: Iterable[bytes]) -> list[str]:
    """The empty file's is left out, since Bazel never asks for it."""
    hashes = [text.decode() for digest in digests for text in fields(digest)[_Digest.HASH]]
    if not all(re.fullmatch(DIGEST_PATTERN, text) for text in hashes):
        raise ValueError("a digest in it is not a SHA-256")
    return [text for text in hashes if text != _EMPTY]

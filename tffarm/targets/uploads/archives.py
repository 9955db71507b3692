"""Reading the files of an upload out of a wheel or a tar that anybody may have made."""

import errno
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import IO

from tffarm.disk.digests import Blob
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.linkcheck.archives import CORRUPTION_ERRORS, Limits, is_zip_or_tar, read_members
from tffarm.linkcheck.binary import HEAD_SIZE
from tffarm.targets.unpacked import unpacked_path
from tffarm.targets.uploads.layout import MAX_FILES, METADATA, WHEEL, is_native, path_in_upload

_CHUNK_BYTES = 1 << 20
# Real wheels unpack to about 5 times their size.
_MAX_RATIO = 50
_ALWAYS_ALLOWED_BYTES = 64 << 20
# A worker reads headers into its memory.
_MAX_HEADER_BYTES = 32 << 20
_WHAT_TO_SEND = "Send TensorFlow's wheel, or name its environment to `tffarm tensorflows upload`."


class FileReader:
    """Reads one file of an upload, and takes its digest."""

    def __init__(self, content: IO[bytes]) -> None:
        self._content = content
        self.digest = hashlib.sha256()
        self.position = 0

    def read(self, size: int = -1, /) -> bytes:
        data = self._content.read(size)
        self.digest.update(data)
        self.position += len(data)
        return data


Take = Callable[[str, int, FileReader], None]
"""A function that is given each file's path, size and content."""


def read_upload(file: IO[bytes], name: str, max_size: int, take: Take | None = None) -> dict[str, Blob]:
    """Read an archive that errors call `name`, and return the digest and size of each file of the upload, by path."""
    file.seek(0)
    head = file.read(HEAD_SIZE)
    if not is_zip_or_tar(head):
        raise InvalidInputError(f"{name} is {'no wheel, zip or tar' if head else 'empty'}. {_WHAT_TO_SEND}")
    limit = min(max_size, max(_MAX_RATIO * file.seek(0, os.SEEK_END), _ALWAYS_ALLOWED_BYTES))
    cause = f"the limit of {max_size:,} bytes (TFFARM_MAX_TENSORFLOW_SIZE)"
    if limit < max_size:
        cause = f"{_MAX_RATIO} times its size, which no TensorFlow does"
    files = _Files(name, _Limits(size=limit, files=MAX_FILES, refusal=f"{name} unpacks to more than {cause}."), take)
    try:
        read_members(file, head, files)
    except CORRUPTION_ERRORS as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InvalidInputError(f"{name} is cut short or damaged: {str(error)[:200]}.") from error
    _refuse_clashes(name, files.found)
    return files.found


def _refuse_clashes(name: str, paths: Collection[str]) -> None:
    """Refuse paths that cannot all be unpacked, or whose order would decide what a build gets."""
    native = Counter(map(unpacked_path, filter(is_native, paths)))
    for path, count in native.most_common(1):
        if count > 1:
            raise InvalidInputError(f"{name} holds {path!r} twice.")
    # With this ending, a file sorts straight before what is in the folder of its name.
    ordered = sorted({f"{path}/" for one in paths for path in (one, unpacked_path(one))})
    for first, second in pairwise(ordered):
        if second.startswith(first):
            raise InvalidInputError(f"In {name}, {first[:-1]!r} is both a file and a folder.")


@dataclass(kw_only=True)
class _Limits(Limits):
    refusal: str

    def spend(self, name: str, *, size: int = 0, files: int = 0) -> None:
        self.size -= size
        self.files -= files
        if self.size < 0:
            raise TooLargeError(self.refusal)
        if self.files < 0:
            raise TooLargeError(f"{name} holds more than the limit of {MAX_FILES:,} files.")


class _Files:
    """The destination of an archive's members."""

    def __init__(self, name: str, limits: Limits, take: Take | None) -> None:
        self.name = name
        self.limits = limits
        self.found: dict[str, Blob] = {}
        self._take = take

    def add_file(self, member: str, content: IO[bytes], size: int, *, is_counted: bool) -> None:
        if member == "info/index.json" or (member.startswith("pkg-") and member.endswith(".tar.zst")):
            raise InvalidInputError(
                f"{self.name} is a conda package, which lacks the libraries and headers of those that it depends on. "
                "Install it, and name the environment to `tffarm tensorflows upload`."
            )
        path = path_in_upload(member)
        if path is None:
            return
        if path in self.found:
            repeated = "the metadata of two distributions" if path in (METADATA, WHEEL) else f"{path!r} twice"
            raise InvalidInputError(f"{self.name} holds {repeated}.")
        if size > _MAX_HEADER_BYTES and unpacked_path(path).startswith("tensorflow/include/"):
            raise TooLargeError(f"In {self.name}, {path!r} passes a header's limit of {_MAX_HEADER_BYTES:,} bytes.")
        # This refuses a large file before it is read. Reading may then count it again.
        self.limits.spend(self.name, size=size)
        self.limits.size += size if is_counted else 0
        reader = FileReader(content)
        if self._take:
            self._take(path, size, reader)
        while reader.read(_CHUNK_BYTES):
            pass
        if reader.position != size:
            raise EOFError(f"{path} is shorter than its header says")
        self.found[path] = Blob(reader.digest.hexdigest(), size)

    def add_symlink(self, member: str, target: str) -> None:
        if path_in_upload(member):
            raise InvalidInputError(
                f"In {self.name}, {member[:200]!r} is a link, and an upload holds only files. {_WHAT_TO_SEND}"
            )

    def add_hard_link(self, member: str, original: str) -> None:
        self.add_symlink(member, original)

"""Extracts from a zip or tar what the link check reads: binaries, links, nested archives and their metadata."""

import io
import os
import re
import shutil
import stat
import tarfile
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Protocol, cast

from tffarm.disk import compression
from tffarm.disk.compression import ForwardStream
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.linkcheck.binary import HEAD_SIZE, format_of

CHUNK = 1 << 20  # also the limit of one tar header, which tarfile reads in one piece
MAX_ZIP_DIRECTORY = 16 << 20
MAX_PATH = 1024
MAX_FOLDER_DEPTH = 100
NESTED_SUFFIXES = (".whl", ".jar", ".war")
SHARED_LIBRARY = re.compile(r"\.so(\.\d+){0,5}$")
WHEEL_DATA = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
CORRUPTION_ERRORS = (tarfile.TarError, zipfile.BadZipFile, ValueError, RuntimeError, *compression.DECOMPRESSION_ERRORS)


@dataclass(kw_only=True)
class Limits:
    """The limits on one input, including its nested archives, and how much of each has been used."""

    size: int = 16 << 30
    files: int = 1_000_000
    seconds: float = 300
    _spent_size: int = field(default=0, init=False)
    _spent_files: int = field(default=0, init=False)
    _started: float = field(default_factory=time.monotonic, init=False)

    def spend(self, name: str, *, size: int = 0, files: int = 0) -> None:
        """Count `size` bytes and `files` files. Raise TooLargeError if any limit, including the time, is exceeded."""
        self._spent_size += size
        self._spent_files += files
        if self._spent_size > self.size:
            raise TooLargeError(f"Unpacked, {name} passes the limit of {self.size:,} bytes. Check a part of it.")
        if self._spent_files > self.files:
            raise TooLargeError(f"{name} holds more than the limit of {self.files:,} files. Check a part of it.")
        if time.monotonic() - self._started > self.seconds:
            raise TooLargeError(f"The link check of {name} was stopped at its limit of {self.seconds:g} s.")


class Destination(Protocol):
    """What the members of an archive are handed to, in their order."""

    name: str
    """What errors call the archive."""
    limits: Limits

    def add_file(self, member: str, content: IO[bytes], size: int, *, is_counted: bool) -> None:
        """Take a file. Unless it `is_counted`, reading it spends nothing of the limits."""

    def add_hard_link(self, member: str, original: str) -> None: ...

    def add_symlink(self, member: str, target: str) -> None: ...


def is_archive(path: Path, head: bytes) -> bool:
    # A jar that runs as a program starts with a shell script.
    return is_zip_or_tar(head) or (head.startswith(b"#!") and zipfile.is_zipfile(path))


def is_zip_or_tar(head: bytes) -> bool:
    return _is_tar(head) or head.startswith(b"PK")


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar" or head.startswith(tuple(compression.DECOMPRESSORS))


def unpack(path: Path, head: bytes, destination: Path, name: str, limits: Limits) -> None:
    folder = _Folder(destination.resolve(), name, limits)
    try:
        with path.open("rb") as file:
            read_members(file, head, folder)
        folder.create_symlinks()
    except CORRUPTION_ERRORS as error:
        # The text of an OSError would show the temporary folder.
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise InvalidInputError(f"Cannot unpack {name}, which may be truncated or corrupt: {reason}.") from error


def read_members(file: IO[bytes], head: bytes, destination: Destination) -> None:
    """Read an untrusted zip or tar in bounded memory. A damaged one raises one of the `CORRUPTION_ERRORS`."""
    file.seek(0)
    (_read_tar if _is_tar(head) else _read_zip)(file, destination)


class _Folder:
    def __init__(self, root: Path, name: str, limits: Limits) -> None:
        self._root = root
        self.name = name
        self.limits = limits
        self._links: dict[Path, str] = {}

    def add_file(self, member: str, content: IO[bytes], size: int, *, is_counted: bool) -> None:
        head = content.read(HEAD_SIZE)
        is_needed = format_of(head) or member.endswith((*NESTED_SUFFIXES, ".dist-info/WHEEL", "META-INF/MANIFEST.MF"))
        # A non-binary that is named like a library can end the loader's search. Its first bytes are enough to show
        # that.
        if is_needed or SHARED_LIBRARY.search(member):
            self.limits.spend(self.name, size=size if is_needed and not is_counted else 0)
            path = self._path(member)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.write(head)
                if is_needed:
                    shutil.copyfileobj(content, file, CHUNK)

    def add_hard_link(self, member: str, original: str) -> None:
        source, path = self._path(original), self._path(member)
        if source.is_file() and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(source)

    def add_symlink(self, member: str, target: str) -> None:
        if not target.startswith("/") and 0 < len(target) <= MAX_PATH:
            self._links[self._path(member)] = target

    def create_symlinks(self) -> None:
        """Create the symbolic links. This comes last, so that no file is written through one."""
        for path, target in self._links.items():
            self.limits.spend(self.name)
            if os.path.realpath(path) == str(path) and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(target)

    def _path(self, member: str) -> Path:
        """Return the path at which pip would install the member, under the root."""
        text = os.fsencode(member).decode(errors="replace").replace("\\", "/")
        parts = PurePosixPath(WHEEL_DATA.sub("", text).lstrip("/")).parts
        if ".." in parts:
            raise InvalidInputError(f"{self.name} holds the path {text[:200]!r}, which leads outside it.")
        if len(text) > MAX_PATH or len(parts) > MAX_FOLDER_DEPTH:
            raise TooLargeError(
                f"A path in {self.name} passes the limit of {MAX_PATH} characters or {MAX_FOLDER_DEPTH} folders."
            )
        return self._root.joinpath(*parts)


class _ZipSource(io.FileIO):
    """A zip file that refuses large reads: zipfile reads the whole central directory into memory at once."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > MAX_ZIP_DIRECTORY:
            raise TooLargeError(f"The zip's list of files passes the limit of {MAX_ZIP_DIRECTORY >> 20} MiB.")
        return super().read(size)


def _read_zip(file: IO[bytes], folder: Destination) -> None:
    with _ZipSource(file.fileno(), closefd=False) as source, zipfile.ZipFile(source) as archive:
        for member in archive.infolist():
            folder.limits.spend(folder.name, files=1)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile inflates these with no bound on memory.
                raise InvalidInputError(f"{folder.name} is a zip that is not compressed with Deflate. Unpack it first.")
            with archive.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    folder.add_symlink(member.filename, os.fsdecode(content.read(MAX_PATH + 1)))
                else:
                    folder.add_file(member.filename, content, member.file_size, is_counted=False)


class _TarSource(ForwardStream):
    """A forward-only, decompressing reader. Skipped bytes count towards the limit, as they are decompressed too."""

    def __init__(self, file: IO[bytes], folder: Destination) -> None:
        magic = file.read(6)
        file.seek(0)
        readers = (reader(file) for start, reader in compression.DECOMPRESSORS.items() if magic.startswith(start))
        self._read = next(readers, file.read)
        self._folder = folder
        super().__init__(CHUNK)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= CHUNK:
            raise tarfile.ReadError("a header has an impossible size")
        data = self._read(size)
        self.position += len(data)
        self._folder.limits.spend(self._folder.name, size=len(data))
        return data


def _read_tar(file: IO[bytes], folder: Destination) -> None:
    source = _TarSource(file, folder)
    with tarfile.open(fileobj=cast(IO[bytes], source), mode="r:") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            folder.limits.spend(folder.name, files=1)
            if member.issym():
                folder.add_symlink(member.name, member.linkname)
            elif member.islnk():
                folder.add_hard_link(member.name, member.linkname)
            elif member.isfile() and (content := archive.extractfile(member)):
                folder.add_file(member.name, content, member.size, is_counted=not member.issparse())
    # tarfile mistakes a truncated or corrupt header for the end of the archive. A complete tar ends in zeros, and a
    # gzip stream in its checksum.
    ending = source.read(CHUNK)
    if not ending or ending.strip(b"\0"):
        raise tarfile.ReadError("it has no proper end")

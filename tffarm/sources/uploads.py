"""Reading inline files, a tar, a compressed tar or a zip into a source tree."""

import io
import json
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any, cast

from tffarm.disk.compression import DECOMPRESSION_ERRORS, DECOMPRESSORS, ForwardStream, Read
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.sources.archive_formats import HEAD_BYTES, SUPPORTED_FORMATS, refuse_other_formats
from tffarm.sources.file_names import is_code
from tffarm.sources.tree import SourceTree, TreeLimits

_ZIP_MADE_ON_DOS = 0
_ZIP_NAME_IS_UTF8 = 0x800
_MAX_HEADER_BYTES = 2 << 20
_HEADER_BYTES_PER_FILE = 4 << 10
_MAX_PADDING_BYTES = 16 << 20


def read_inline(files: Mapping[str, str], tree: SourceTree) -> None:
    for name, text in files.items():
        content = text.encode(errors="replace")
        tree.add_file(name, io.BytesIO(content), len(content))
    tree.validate()


def read_archive(upload: IO[bytes], tree: SourceTree, fields: Mapping[str, Any]) -> None:
    """Read an archive into the tree. A single top-level folder is stripped, unless `fields` or an #include name it."""
    head = upload.read(HEAD_BYTES)
    if not head:
        raise InvalidInputError("The uploaded sources are empty.")
    refuse_other_formats(head)
    try:
        # A tar starts with its first file's name, which may well start with PK or BZh.
        if not _starts_a_tar(head) and head.startswith(b"PK") and zipfile.is_zipfile(upload):
            _read_zip(upload, tree)
        else:
            read_tar(_tar_stream(upload, head, tree.limits), tree)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"The sources are not a whole tar, tar.gz or zip, nor a whole tar.bz2, tar.xz or tar.zst: {error}."
        ) from error
    except RuntimeError as error:
        raise InvalidInputError(f"The zip is encrypted, or compressed in an unusual way: {error}.") from error
    tree.validate()
    folder = tree.enclosing_folder()
    if folder and not _is_named(folder, tree, fields):
        tree.strip_folder(folder)
        tree.validate()


def _tar_stream(upload: IO[bytes], head: bytes, limits: TreeLimits) -> IO[bytes]:
    upload.seek(0)
    decompressor = next((one for magic, one in DECOMPRESSORS.items() if head.startswith(magic)), None)
    max_bytes = limits.unpacked_bytes + limits.files * _HEADER_BYTES_PER_FILE + _MAX_PADDING_BYTES
    if decompressor is None or _starts_a_tar(head):
        return cast(IO[bytes], _BoundedStream(upload.read, max_bytes))
    content = _BoundedStream(decompressor(upload), max_bytes).read(tarfile.BLOCKSIZE)
    if content.strip(b"\0") and not _starts_a_tar(content):
        raise InvalidInputError(f"The sources are one compressed file, with no tar inside. Send a {SUPPORTED_FORMATS}.")
    upload.seek(0)
    return cast(IO[bytes], _BoundedStream(decompressor(upload), max_bytes))


def _starts_a_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    return True


class _BoundedStream(ForwardStream):
    """A forward-only stream that limits each read and the total, since tarfile reads a header whole at any size."""

    def __init__(self, read: Read, max_bytes: int) -> None:
        self._read = read
        self._max_bytes = max_bytes
        super().__init__(_MAX_HEADER_BYTES)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise TooLargeError(f"A header in the archive passes the limit of {_MAX_HEADER_BYTES:,} bytes.")
        try:
            data = self._read(size)
        except DECOMPRESSION_ERRORS as error:
            raise ValueError(error) from error
        self.position += len(data)
        if self.position > self._max_bytes:
            raise TooLargeError(f"With its headers, the archive passes the limit of {self._max_bytes:,} bytes.")
        return data


def read_tar(stream: IO[bytes], tree: SourceTree) -> None:
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive:
        for member in archive:
            if member.isdir():
                tree.add_folder(member.name)
            elif member.issym():
                tree.add_link(member.name, member.linkname)
            elif member.islnk():
                tree.add_copy(member.name, member.linkname)
            elif member.isfile() and (content := archive.extractfile(member)):
                tree.add_file(member.name, content, member.size)
            else:
                raise InvalidInputError(f"{member.name!r} is a device or a pipe. Sources are files, folders and links.")
    # tarfile mistakes truncation at a header for the end of the archive. A complete tar ends in zeros, and reading
    # through them also makes the decompressor verify its checksum.
    ending = b""
    while len(ending) < _MAX_PADDING_BYTES and (chunk := stream.read(1 << 20)):
        ending += chunk
    if not ending or ending.strip(b"\0"):
        raise tarfile.ReadError("it is cut short or damaged")


def _read_zip(upload: IO[bytes], tree: SourceTree) -> None:
    with zipfile.ZipFile(upload) as archive:
        for member in archive.infolist():
            name = member.filename
            if member.create_system != _ZIP_MADE_ON_DOS and not member.flag_bits & _ZIP_NAME_IS_UTF8:
                # Finder and Info-ZIP write UTF-8 names without saying so.
                name = name.encode("cp437").decode(errors="replace")
            if name.endswith(("/", "\\")):
                tree.add_folder(name)
                continue
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile decompresses the others with no bound on memory.
                raise InvalidInputError(f"In the zip, {name!r} is not compressed with Deflate, the usual method.")
            with archive.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    tree.add_link(name, content.read(_MAX_HEADER_BYTES).decode(errors="replace"))
                else:
                    tree.add_file(name, content, member.file_size)


def _is_named(folder: str, tree: SourceTree, fields: Mapping[str, Any]) -> bool:
    """Return whether the request or an #include has a path that starts with the enclosing folder."""
    if tree.has_folder(f"{folder}/{folder}"):
        return False
    if re.search(rf'"(\./)?{re.escape(folder)}/', json.dumps(fields.get("libraries"), ensure_ascii=False)):
        return True
    include = re.compile(rb'#\s*include\s*["<](' + re.escape(folder.encode()) + rb'/[^">\n]+)')
    files = set(tree.files())
    return any(
        included.decode(errors="replace") in files
        for path in filter(is_code, files)
        for included in include.findall(tree.read(path))
    )

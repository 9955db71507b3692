"""Reading inline files, a tar, a tar.gz or a zip into a source tree."""

import gzip
import io
import json
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.sources.tree import SourceTree

_ZIP_MADE_ON_DOS = 0
_ZIP_NAME_IS_UTF8 = 0x800
_MAX_HEADER_BYTES = 2 << 20
_MAX_PADDING_BYTES = 16 << 20
_INCLUDING_FILE = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inc)")


def read_inline(files: Mapping[str, str], tree: SourceTree) -> None:
    for name, text in files.items():
        content = text.encode(errors="replace")
        tree.add_file(name, io.BytesIO(content), len(content))
    tree.validate()


def read_archive(upload: IO[bytes], tree: SourceTree, fields: Mapping[str, Any]) -> None:
    """A folder that encloses everything is dropped, unless the request's `fields` or an #include name it."""
    magic = upload.read(2)
    upload.seek(0)
    if not magic:
        raise InvalidInputError("The uploaded sources are empty.")
    try:
        # A tar starts with its first file's name, which may well start with PK.
        if magic == b"PK" and zipfile.is_zipfile(upload):
            _read_zip(upload, tree)
        else:
            upload.seek(0)
            read_tar(_SmallReads(fileobj=upload, mode="rb") if magic == b"\x1f\x8b" else upload, tree)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise InvalidInputError(f"The sources are not a whole tar, tar.gz or zip archive: {error}.") from error
    except RuntimeError as error:
        raise InvalidInputError(f"The zip is encrypted, or compressed in an unusual way: {error}.") from error
    tree.validate()
    if (folder := tree.enclosing_folder()) and not _is_named(folder, tree, fields):
        tree.lift_out_of(folder)
        tree.validate()


class _SmallReads(gzip.GzipFile):
    """tarfile reads an extended header in one piece, whatever size it claims."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _MAX_HEADER_BYTES:
            raise TooLargeError(f"A header in the archive passes the limit of {_MAX_HEADER_BYTES:,} bytes.")
        return super().read(size)


def read_tar(stream: IO[bytes] | gzip.GzipFile, tree: SourceTree) -> None:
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
    # tarfile takes a cut at a header for the archive's end. A whole tar ends in zeros, and a gzip in its checksum.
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
            with archive.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    tree.add_link(name, content.read(_MAX_HEADER_BYTES).decode(errors="replace"))
                else:
                    tree.add_file(name, content, member.file_size)


def _is_named(folder: str, tree: SourceTree, fields: Mapping[str, Any]) -> bool:
    if tree.has_folder(f"{folder}/{folder}"):
        return False
    if re.search(rf'"(\./)?{re.escape(folder)}/', json.dumps(fields.get("libraries"), ensure_ascii=False)):
        return True
    include = re.compile(rb'#\s*include\s*["<](' + re.escape(folder.encode()) + rb'/[^">\n]+)')
    files = set(tree.files())
    return any(
        included.decode(errors="replace") in files
        for path in filter(_INCLUDING_FILE.fullmatch, files)
        for included in include.findall(tree.read(path))
    )

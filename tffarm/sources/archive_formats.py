"""Recognising archive formats: the supported ones, and others that an error message can name."""

import re
from typing import IO

from tffarm.errors import InvalidInputError

SUPPORTED_FORMATS = "tar, tar.gz, tar.bz2, tar.xz, tar.zst or zip"
HEAD_BYTES = 512

_EXTENSIONS = (".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".gz", ".bz2", ".xz", ".zst", ".zip")
_SUPPORTED_MAGIC = re.compile(
    rb"PK\x03\x04|\x1f\x8b|BZh[1-9]1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|.{257}ustar(\0| {2}\0)", re.DOTALL
)
_OTHER_FORMATS = {
    b"7z\xbc\xaf\x27\x1c": "a 7z archive",
    b"Rar!\x1a\x07": "a RAR archive",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
    b"LZIP\x01": "compressed with lzip",
    b"\x89LZO\0": "compressed with lzop",
    b"\x5d\0\0": "compressed with LZMA, the format before xz",
    b"\x1f\x9d": "compressed with compress (.Z)",
    b"MSCF\0": "a cabinet (.cab) archive",
    b"!<arch>\n": "an ar archive, such as a static library or a Debian package",
    b"\xed\xab\xee\xdb": "an RPM package",
    b"xar!\0": "a xar archive",
    b"hsqs": "a SquashFS image",
    b"07070": "a cpio archive",
    b"\xc7\x71": "a cpio archive",
    b"# v2 git bundle": "a Git bundle",
    b"# v3 git bundle": "a Git bundle",
    b"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the file",
}


def is_archive(name: str, file: IO[bytes]) -> bool:
    """Return whether a file is an archive, by its extension or magic number. Raise if its format is unsupported."""
    head = file.read(HEAD_BYTES)
    file.seek(0)
    refuse_other_formats(head)
    return name.lower().endswith(_EXTENSIONS) or bool(_SUPPORTED_MAGIC.match(head))


def refuse_other_formats(head: bytes) -> None:
    # A tar starts with its first file's name, which may be anything.
    for magic, name in _OTHER_FORMATS.items():
        if head.startswith(magic) and not _SUPPORTED_MAGIC.match(head):
            raise InvalidInputError(f"The sources are {name}. Send a {SUPPORTED_FORMATS}.")

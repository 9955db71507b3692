"""Recognises a binary by its content, and opens it."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.formats import macho
from tffarm.linkcheck.formats.elf import read_elf
from tffarm.linkcheck.formats.facts import Binary
from tffarm.linkcheck.formats.region import Region
from tffarm.linkcheck.report import Format

HEAD_SIZE = 1024
PE_MACHINES = {0x14C: "x86", 0x8664: "x86_64", 0xAA64: "arm64"}
REJECTION_REASONS = {
    b"\x7fELF": "it is an object file or a core dump, not a linked library. Link it with -shared",
    macho.MAGIC_64: "it is an object file or holds only debugging symbols. Check the linked library",
    b"!<arch>\n": "it is a static library. Check the shared library or the program that it is linked into",
    b"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull`",
    b"/* GNU ld script": "it is a linker script. Check the library that it names",
}


def format_of(head: bytes) -> Format | None:
    """Return the format of the library or program that starts with `head`, or None for any other file."""
    magic = head[:4]
    if magic == b"\x7fELF":
        is_object, is_gpu_code = head[16:18] in (b"\1\0", b"\0\1", b"\4\0"), head[18:20] == b"\xbe\0"
        return None if is_object or is_gpu_code else "ELF"
    if magic in (macho.MAGIC_64, macho.MAGIC_32):
        return None if head[12:16] in (b"\1\0\0\0", b"\x0a\0\0\0") else "Mach-O"
    if magic in (macho.UNIVERSAL, macho.UNIVERSAL_64):
        return "Mach-O" if 0 < int.from_bytes(head[4:8]) <= macho.MAX_SLICES else None
    signature_at = int.from_bytes(head[60:64], "little")
    return "PE" if magic[:2] == b"MZ" and head[signature_at : signature_at + 4] == b"PE\0\0" else None


def read_head(path: Path, name: str) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InvalidInputError(f"{name} is not a regular file.")
        with path.open("rb") as file:
            return file.read(HEAD_SIZE)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {name}: {error.strerror}.") from error


@contextmanager
def read_binary(path: Path, *, platform: str | None = None, name: str | None = None) -> Iterator[Binary]:
    """Open a library or program. `platform` selects the slice of a universal binary, and errors call it `name`."""
    name = name or path.name
    head = read_head(path, name)
    format = format_of(head)
    if format is None:
        reasons = (reason for magic, reason in REJECTION_REASONS.items() if head.startswith(magic))
        reason = next(reasons, "it is not an ELF, Mach-O or PE file" if head else "it is empty")
        raise InvalidInputError(f"Cannot check {name}: {reason}.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        region = Region(data, 0, len(data), name)
        if format == "ELF":
            yield read_elf(region)
        elif format == "Mach-O":
            yield macho.read_macho(region, platform)
        else:
            (machine,) = region.unpack("<H", region.unpack("<I", 60)[0] + 4)
            yield Binary(region, "PE", "windows", PE_MACHINES.get(machine, f"machine-{machine}"))

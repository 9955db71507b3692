"""Reads from a CUDA fat binary which GPU architectures it has kernels for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import lz4.block

from tffarm.disk.backports import zstd
from tffarm.linkcheck.formats.region import Region, UnreadableBinaryError
from tffarm.linkcheck.report import GpuCode

MAGIC = 0xBA55ED50
PTX, CUBIN = 1, 2
LZ4, ZSTANDARD = 0x2000, 0x8000
ARCHITECTURE_SPECIFIC, FAMILY_SPECIFIC = 0x100000, 0x200000
SHT_SYMTAB, STT_FUNC, STO_CUDA_ENTRY = 2, 2, 0x10
MAX_HEADERS = 1_000_000
MAX_INSPECTED_BYTES = 256 << 20
"""How much of one library's GPU code is inspected. The remaining entries are assumed to have kernels."""

_PTX_KERNEL = re.compile(rb"^[ \t]*(?:\.(?:visible|weak)[ \t]+)?\.entry\s+([\w$]+)", re.MULTILINE)
# Only a specific architecture such as sm_90a has these instructions. nvcc 12 accepts them in PTX for any other, but the
# driver then refuses that PTX.
_SPECIFIC_INSTRUCTION = re.compile(rb"\b(?:wgmma|tcgen05|setmaxnreg)\.\w")
# CUB's headers put this kernel, which does nothing, into every file that includes them, to learn its PTX version.
_CUB_PROBE = re.compile(rb"_ZN.{0,200}3cub.{0,400}11EmptyKernelI")


@dataclass(frozen=True)
class _Entry:
    """An entry of a fat binary: one source file's PTX or cubin for one architecture."""

    kind: int
    number: int
    flags: int
    payload: Region
    unpacked_size: int

    @property
    def architecture(self) -> tuple[int, str]:
        return self.number, "a" if self.flags & ARCHITECTURE_SPECIFIC else "f" if self.flags & FAMILY_SPECIFIC else ""


def read_gpu_code(section: Region) -> GpuCode:
    found: dict[int, set[tuple[int, str]]] = {PTX: set(), CUBIN: set()}
    inspected = 0
    for seen, entry in enumerate(_entries(section)):
        if seen > MAX_HEADERS:
            raise section.corrupt(f"its {section.label} has no end")
        if entry and entry.kind in found and entry.architecture not in found[entry.kind]:
            inspected += entry.unpacked_size
            if inspected > MAX_INSPECTED_BYTES or _may_have_kernel(entry):
                found[entry.kind].add(entry.architecture)
    return GpuCode(
        cubin=[f"sm_{number}{suffix}" for number, suffix in sorted(found[CUBIN])],
        ptx=[f"compute_{number}{suffix}" for number, suffix in sorted(found[PTX])],
    )


def _entries(section: Region) -> Iterator[_Entry | None]:
    """Yield None for each container and then its entries, so that the caller can count every header."""
    position = 0
    while (position := section.find(MAGIC.to_bytes(4, "little"), position)) >= 0:  # Padding lies between them.
        header_size, size = section.unpack("<6xHQ", position)
        if header_size < 16:
            raise section.corrupt("a container of GPU code has no header")
        container = section.part(position + header_size, size, "container of GPU code")
        position += header_size + size
        yield None
        offset = 0
        while offset < size:
            kind, entry_header_size, padded_size, packed_size, number, flags = container.unpack("<H2xIQI8xI8xQ", offset)
            if entry_header_size < 48 or offset + entry_header_size + padded_size > size:
                raise section.corrupt("an entry of GPU code does not fit its container")
            is_packed = flags & (LZ4 | ZSTANDARD)
            payload = container.part(offset + entry_header_size, packed_size if is_packed else padded_size, "GPU code")
            yield _Entry(
                kind, number, flags, payload, container.unpack("<56xQ", offset)[0] if is_packed else padded_size
            )
            offset += entry_header_size + padded_size


def _may_have_kernel(entry: _Entry) -> bool:
    """Return whether the entry has a kernel that can run. An entry that cannot be read is assumed to have one."""
    try:
        code = _unpack(entry)
        names: Iterator[bytes]
        if entry.kind == PTX and b".version" in code:
            if not entry.architecture[1] and _SPECIFIC_INSTRUCTION.search(code):
                return False
            names = (kernel[1] for kernel in _PTX_KERNEL.finditer(code))
        elif code.startswith(b"\x7fELF\x02\x01"):
            names = _cubin_kernels(Region(code, 0, len(code), entry.payload.file))
        else:
            return True
        return not all(map(_CUB_PROBE.match, names))
    except (lz4.block.LZ4BlockError, zstd.ZstdError, UnreadableBinaryError):
        return True


def _unpack(entry: _Entry) -> bytes:
    data = entry.payload.read(0, entry.payload.size)
    if entry.flags & LZ4:
        return bytes(lz4.block.decompress(data, uncompressed_size=entry.unpacked_size))
    if entry.flags & ZSTANDARD:
        return zstd.ZstdDecompressor().decompress(data, entry.unpacked_size)
    return data


def _cubin_kernels(cubin: Region) -> Iterator[bytes]:
    table_at, count = cubin.unpack("<40xQ12xH")
    sections = cubin.part(table_at, count * 64, "section table")
    tables = (section for section in sections.records("<4xI16xQQI20x") if section[0] == SHT_SYMTAB)
    table = next(tables, None)
    if not table:
        raise cubin.corrupt("its GPU code has no symbols")
    _, offset, size, names_index = table
    names_at, names_size = sections.unpack("<24xQQ", names_index * 64)
    names = cubin.part(names_at, names_size, "string table")
    for name_at, info, other, section in cubin.part(offset, size, "symbol table").records("<IBBH16x"):
        if section and info & 15 == STT_FUNC and other & STO_CUDA_ENTRY:
            yield names.read(name_at, 1024).partition(b"\0")[0]

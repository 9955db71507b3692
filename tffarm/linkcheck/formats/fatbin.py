"""The GPU architectures in a CUDA fat binary. Its headers are never compressed, so no code is unpacked."""

from collections.abc import Iterator

from tffarm.linkcheck.formats.region import Region
from tffarm.linkcheck.report import GpuCode

MAGIC = 0xBA55ED50
PTX, CUBIN = 1, 2
ARCHITECTURE_SPECIFIC, FAMILY_SPECIFIC = 0x100000, 0x200000
MAX_HEADERS = 1_000_000


def read_gpu_code(section: Region) -> GpuCode:
    found: dict[int, set[tuple[int, str]]] = {PTX: set(), CUBIN: set()}
    for seen, (kind, number, flags) in enumerate(_entries(section)):
        if seen > MAX_HEADERS:
            raise section.corrupt(f"its {section.label} has no end")
        if kind in found:
            suffix = "a" if flags & ARCHITECTURE_SPECIFIC else "f" if flags & FAMILY_SPECIFIC else ""
            found[kind].add((number, suffix))
    return GpuCode(
        cubin=[f"sm_{number}{suffix}" for number, suffix in sorted(found[CUBIN])],
        ptx=[f"compute_{number}{suffix}" for number, suffix in sorted(found[PTX])],
    )


def _entries(section: Region) -> Iterator[tuple[int, int, int]]:
    """The kind, architecture and flags of each entry of each container. An empty container gives zeros."""
    position = 0
    while (position := section.find(MAGIC.to_bytes(4, "little"), position)) >= 0:  # Padding lies between them.
        header_size, size = section.unpack("<6xHQ", position)
        if header_size < 16:
            raise section.corrupt("a container of GPU code has no header")
        container = section.part(position + header_size, size, "container of GPU code")
        position += header_size + size
        yield 0, 0, 0
        offset = 0
        while offset < size:
            kind, entry_header_size, payload_size, number, flags = container.unpack("<H2xIQ12xI8xQ", offset)
            if entry_header_size < 48 or offset + entry_header_size + payload_size > size:
                raise section.corrupt("an entry of GPU code does not fit its container")
            offset += entry_header_size + payload_size
            yield kind, number, flags

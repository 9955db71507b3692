"""Bounds-checked reading of a mapped file."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from mmap import mmap
from typing import Any

from tffarm.errors import InvalidInputError

MAX_NAME_BYTES = 1 << 16
MAX_PATH_BYTES = 4096
MAX_RECORDS = 8_000_000  # TensorFlow's largest table of exports has half a million.


class UnreadableBinaryError(InvalidInputError):
    """A file that starts like a binary, but is truncated, corrupt or beyond a limit."""


@dataclass(frozen=True, slots=True)
class Region:
    """A byte range of a file. Error messages name the range by `label`, and the file by `file`."""

    data: mmap | bytes
    start: int
    size: int
    file: str
    label: str = "header"

    def corrupt(self, problem: str) -> UnreadableBinaryError:
        return UnreadableBinaryError(f"{self.file} is truncated or corrupt: {problem}. Copy or build it again.")

    def part(self, offset: int, size: int, label: str) -> "Region":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise self.corrupt(f"its {label} is out of bounds")
        return Region(self.data, self.start + offset, size, self.file, label)

    def read(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes, stopping at the end of the region."""
        return self.data[self.start + offset : self.start + min(offset + size, self.size)]

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        if offset < 0 or offset + struct.calcsize(layout) > self.size:
            raise self.corrupt(f"its {self.label} is cut short")
        return struct.unpack_from(layout, self.data, self.start + offset)

    def records(self, layout: str) -> Iterator[tuple[Any, ...]]:
        size = struct.calcsize(layout)
        if self.size // size > MAX_RECORDS:
            raise self.corrupt(f"its {self.label} claims more than {MAX_RECORDS:,} entries")
        end, step = self.size - self.size % size, size * 4096
        for offset in range(0, end, step):
            yield from struct.iter_unpack(layout, self.read(offset, min(step, end - offset)))

    def raw_string(self, offset: int, longest: int = MAX_NAME_BYTES) -> bytes:
        start, limit = self.start + offset, self.start + min(offset + longest, self.size)
        end = self.data.find(b"\0", start, limit) if start < limit else -1
        if end < 0:
            raise self.corrupt(f"a name in its {self.label} has no end")
        return self.data[start:end]

    def string(self, offset: int) -> str:
        return self.raw_string(offset).decode(errors="replace")

    def short_string(self, offset: int) -> str:
        """Return a string that is no longer than a path, such as the name of a library or a symbol version."""
        return self.raw_string(offset, MAX_PATH_BYTES).decode(errors="replace")

    def string_start(self, offset: int) -> int:
        """Return the offset at which the string that contains `offset` begins."""
        floor = self.start + max(0, offset - MAX_NAME_BYTES)
        return max(self.data.rfind(b"\0", floor, self.start + offset) + 1, floor) - self.start

    def find(self, needle: bytes, offset: int = 0) -> int:
        """Return the next offset of `needle`, or a negative number if there is none."""
        return self.data.find(needle, self.start + offset, self.start + self.size) - self.start

    def find_all(self, needle: bytes) -> Iterator[int]:
        offset = -1
        while offset < self.size and (offset := self.find(needle, offset + 1)) >= 0:
            yield offset

    def uleb128(self, offset: int) -> tuple[int, int]:
        """Return the ULEB128 number at `offset`, and the offset after it."""
        value = 0
        for index, byte in enumerate(self.read(offset, 10)):
            value |= (byte & 0x7F) << (7 * index)
            if byte < 0x80:
                return value, offset + index + 1
        raise self.corrupt(f"a number in its {self.label} has no end")

"""ELF's symbol hash tables, DT_GNU_HASH and DT_HASH. Each maps a name to the symbol indexes that may match it."""

from collections.abc import Iterator
from functools import lru_cache

from tffarm.linkcheck.formats.region import Region

MAX_CHAIN = 10_000


class GnuHash:
    def __init__(self, table: Region) -> None:
        self._table = table
        self._bucket_count, self._first_symbol, bloom_words = table.unpack("<III")
        self._buckets = table.part(16 + 8 * bloom_words, 4 * self._bucket_count, "hash table")
        self._chains_at = 16 + 8 * bloom_words + 4 * self._bucket_count

    def candidates(self, name: bytes) -> Iterator[int]:
        if self._bucket_count:
            wanted = _gnu_hash(name)
            (start,) = self._buckets.unpack("<I", wanted % self._bucket_count * 4)
            yield from (index for index, value in self._chain(start) if value | 1 == wanted | 1)

    def symbol_count(self) -> int:
        last_chain = max((start for (start,) in self._buckets.records("<I")), default=0)
        return max((index + 1 for index, _ in self._chain(last_chain)), default=0)

    def _chain(self, start: int) -> Iterator[tuple[int, int]]:
        if start == 0:
            return
        for index in range(start, start + MAX_CHAIN):
            (value,) = self._table.unpack("<I", self._chains_at + (index - self._first_symbol) * 4)
            yield index, value
            if value & 1:
                return
        raise self._table.corrupt("a chain in its hash table has no end")


class SysvHash:
    def __init__(self, table: Region) -> None:
        self._table = table
        self._bucket_count, self._chain_count = table.unpack("<II")

    def candidates(self, name: bytes) -> Iterator[int]:
        if not self._bucket_count:
            return
        (index,) = self._table.unpack("<I", 8 + _sysv_hash(name) % self._bucket_count * 4)
        for _ in range(MAX_CHAIN):
            if index == 0:
                return
            yield index
            (index,) = self._table.unpack("<I", 8 + (self._bucket_count + index) * 4)
        raise self._table.corrupt("a chain in its hash table has no end")

    def symbol_count(self) -> int:
        return int(self._chain_count)


@lru_cache(maxsize=1)  # The same name is looked up in one library after another.
def _gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def _sysv_hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24) & 0xF0) & 0x0FFFFFFF
    return value

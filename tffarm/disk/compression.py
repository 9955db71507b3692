"""Decompressing untrusted data in bounded memory."""

import bz2
import gzip
import lzma
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import IO

from tffarm.disk.backports import zstd

MAX_XZ_MEMORY = 128 << 20
"""The xz decoder's memory limit: twice what `xz -9` needs, and the same as Zstandard's limit on its window."""

DECOMPRESSION_ERRORS = (zlib.error, lzma.LZMAError, zstd.ZstdError, EOFError, OSError)
"""The exceptions that a `Read` raises for corrupt or truncated data."""

Read = Callable[[int], bytes]


class _XzFile:
    """Reads one or more xz streams within `MAX_XZ_MEMORY`. lzma.open allocates whatever a file's header asks for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decompressor = lzma.LZMADecompressor(memlimit=MAX_XZ_MEMORY)

    def read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if self._decompressor.eof:
                compressed = self._after_padding(self._decompressor.unused_data)
                if not compressed:
                    break
                self._decompressor = lzma.LZMADecompressor(memlimit=MAX_XZ_MEMORY)
            elif self._decompressor.needs_input:
                compressed = self._file.read(1 << 16)
                if not compressed:
                    raise EOFError("the compressed data ends early")
            else:
                compressed = b""
            data += self._decompressor.decompress(compressed, size - len(data))
        return data

    def _after_padding(self, compressed: bytes) -> bytes:
        while not compressed.lstrip(b"\0") and (compressed := self._file.read(1 << 16)):
            pass
        return compressed.lstrip(b"\0")


DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Read]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file, mode="rb").read,
    b"BZh": lambda file: bz2.BZ2File(file).read,
    b"\xfd7zXZ\0": lambda file: _XzFile(file).read,
    b"\x28\xb5\x2f\xfd": lambda file: zstd.ZstdFile(file).read,
    # pzstd starts with a frame that decoders skip.
    b"\x50\x2a\x4d\x18": lambda file: zstd.ZstdFile(file).read,
}
"""The function that opens each format, by the format's magic number."""


class ForwardStream(ABC):
    """A decompressed stream that tarfile can take for a file. It seeks forwards only, by reading."""

    def __init__(self, step: int) -> None:
        self._step = step
        self.position = 0
        """Each read adds its length to this."""

    @abstractmethod
    def read(self, size: int) -> bytes: ...

    def seek(self, position: int) -> None:
        while self.position != position and self.read(min(position - self.position, self._step)):
            pass

    def tell(self) -> int:
        return self.position

    def seekable(self) -> bool:
        return True

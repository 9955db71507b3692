"""A worker's downloaded files, kept by checksum, and the pins that say which of them an address gave first."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tffarm.disk.atomic import replace_text
from tffarm.disk.file_cache import FileCache
from tffarm.disk.tools import Progress
from tffarm.settings import BazelSettings
from tffarm.targets.downloads import DownloadError

_BYTES_BETWEEN_REPORTS = 32 << 20


@dataclass(frozen=True)
class Checksum:
    algorithm: str
    value: str

    def __str__(self) -> str:
        return f"{self.algorithm}-{self.value}"


class Download:
    """A file on its way into the cache. Iterating yields its bytes as they arrive, and then keeps them."""

    def __init__(self, cache: "DownloadCache", chunks: Iterable[bytes], expected: Checksum | None) -> None:
        self._cache = cache
        self._chunks = chunks
        self._expected = expected
        self._digest = hashlib.new(expected.algorithm if expected else "sha256")

    @property
    def checksum(self) -> Checksum:
        return Checksum(self._digest.name, self._digest.hexdigest())

    def __iter__(self) -> Iterator[bytes]:
        with self._cache.files.writing_as(lambda: str(self.checksum)) as file:
            for chunk in self._cache.within_limit(self._chunks):
                self._digest.update(chunk)
                file.write(chunk)
                yield chunk
            if self._expected and self._expected != self.checksum:
                raise mismatch(self.checksum, self._expected)


class DownloadCache:
    def __init__(self, data_dir: Path, settings: BazelSettings, progress: Progress) -> None:
        self.files = FileCache(data_dir / "bazel/downloads/v1", settings.max_download_cache_size)
        self._pins = data_dir / "bazel/pins"
        self._limit = settings.max_download_size
        self._progress = progress

    def open(self, checksum: Checksum) -> IO[bytes] | None:
        return self.files.open(str(checksum))

    def has(self, checksum: Checksum) -> bool:
        return self.files.touch(str(checksum))

    def pinned(self, url: str) -> Checksum | None:
        with suppress(FileNotFoundError):
            return Checksum(*self._pin_file(url).read_text("ascii").split("-"))
        return None

    def pin(self, url: str, checksum: Checksum) -> None:
        """Record what an address has given, unless the cache still has what it gave before."""
        earlier = self.pinned(url)
        if not (earlier and self.has(earlier)):
            replace_text(self._pin_file(url), str(checksum))

    def within_limit(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if size > self._limit:
                raise DownloadError(f"passes the limit of {self._limit:,} bytes (TFFARM_BAZEL_MAX_DOWNLOAD_SIZE)")
            if len(chunk) > size % _BYTES_BETWEEN_REPORTS:
                self._progress(f"Downloaded {size >> 20} MB")
            yield chunk

    def _pin_file(self, url: str) -> Path:
        return self._pins / hashlib.sha256(url.encode()).hexdigest()


def mismatch(found: Checksum, expected: Checksum) -> DownloadError:
    return DownloadError(f"has the {found.algorithm} {found.value}, not {expected.value}")

"""The repository cache: files that builds depend on, fetched outside the sandbox and kept by checksum."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

import httpx

from tffarm.disk.file_cache import FileCache
from tffarm.disk.tools import Progress
from tffarm.settings import BazelSettings
from tffarm.targets.downloads import DEFAULT_PORTS, DownloadError, read_url

_BYTES_BETWEEN_REPORTS = 32 << 20


@dataclass(frozen=True)
class Checksum:
    algorithm: str
    value: str

    def __str__(self) -> str:
        return f"{self.algorithm}-{self.value}"


class Downloads:
    def __init__(self, data_dir: Path, settings: BazelSettings, progress: Progress) -> None:
        self._files = FileCache(data_dir / "bazel/downloads/v1", settings.max_download_cache_size)
        self._settings = settings
        self._progress = progress

    def open(self, checksum: Checksum) -> IO[bytes] | None:
        return self._files.open(str(checksum))

    def fetch(self, url: str, checksum: Checksum) -> None:
        """Download a file from an address that submitted code named, if the operator allows its host."""
        self.keep(read_url(url, self._require_allowed), checksum)

    def keep(self, chunks: Iterable[bytes], checksum: Checksum) -> None:
        digest, limit = hashlib.new(checksum.algorithm), self._settings.max_download_size
        with self._files.writing(str(checksum)) as file:
            for chunk in chunks:
                digest.update(chunk)
                if file.write(chunk) > file.tell() % _BYTES_BETWEEN_REPORTS:
                    self._progress(f"Downloaded {file.tell() >> 20} MB")
                if file.tell() > limit:
                    raise DownloadError(f"passes the limit of {limit:,} bytes (TFFARM_BAZEL_MAX_DOWNLOAD_SIZE)")
            if digest.hexdigest() != checksum.value:
                raise DownloadError(f"has the {checksum.algorithm} {digest.hexdigest()}, not {checksum.value}")

    def _require_allowed(self, url: httpx.URL) -> None:
        """Refuse a host that is not listed. One that is listed without a port is allowed only on the default port."""
        port = url.port or DEFAULT_PORTS.get(url.scheme)
        name = url.host if port == DEFAULT_PORTS.get(url.scheme) else f"{url.host}:{port}"
        patterns = [pattern.lower() for pattern in self._settings.download_hosts]
        if not any(fnmatchcase(spelling, p) for p in patterns for spelling in (name, f"{url.host}:{port}")):
            raise DownloadError(f"leads to {name}, which the operator has not listed in TFFARM_BAZEL_DOWNLOAD_HOSTS")

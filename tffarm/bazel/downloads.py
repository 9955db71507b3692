"""The repository cache: files that builds depend on, fetched outside the sandbox and kept by checksum."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

import httpx

from tffarm.disk.digests import chunks_of
from tffarm.disk.file_cache import FileCache
from tffarm.disk.tools import Progress
from tffarm.settings import BazelSettings

_MAX_REDIRECTS = 10
_SECONDS_OF_SILENCE = 60
_BYTES_BETWEEN_REPORTS = 32 << 20
_DEFAULT_PORTS = {"http": 80, "https": 443}


class DownloadError(Exception):
    """Its message completes a sentence that starts with the address."""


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
        """From an address that submitted code named."""
        self.keep(_from_web(url, self._require_allowed), checksum)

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
        """A host named without a port is allowed on the scheme's own port only."""
        port = url.port or _DEFAULT_PORTS.get(url.scheme)
        name = url.host if port == _DEFAULT_PORTS.get(url.scheme) else f"{url.host}:{port}"
        patterns = [pattern.lower() for pattern in self._settings.download_hosts]
        if not any(fnmatchcase(spelling, p) for p in patterns for spelling in (name, f"{url.host}:{port}")):
            raise DownloadError(f"leads to {name}, which the operator has not listed in TFFARM_BAZEL_DOWNLOAD_HOSTS")


def read_location(location: str) -> Iterator[bytes]:
    """A file or an address of the operator's own choosing."""
    if location.startswith(("http://", "https://")):
        yield from _from_web(location, lambda url: None)
        return
    try:
        yield from chunks_of(Path(location))
    except OSError as error:
        raise DownloadError(f"cannot be read: {error.strerror}") from error


def _from_web(url: str, vet: Callable[[httpx.URL], None]) -> Iterator[bytes]:
    try:
        with httpx.Client(timeout=_SECONDS_OF_SILENCE, headers={"Accept-Encoding": "identity"}) as client:
            request = client.build_request("GET", url)
            for _ in range(_MAX_REDIRECTS):
                if request.url.scheme not in _DEFAULT_PORTS:
                    raise DownloadError("is not an http or https address")
                vet(request.url)
                with closing(client.send(request, stream=True)) as response:
                    if response.is_success:
                        # Some servers label a .tar.gz as gzip-encoded. The checksum is that of the file.
                        yield from response.iter_raw(1 << 20)
                        return
                    if not response.next_request:
                        raise DownloadError(f"answers {response.status_code} {response.reason_phrase}")
                    request = response.next_request
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise DownloadError(f"cannot be fetched: {error}") from error
    raise DownloadError(f"redirects more than {_MAX_REDIRECTS} times")

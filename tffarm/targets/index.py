"""The package index: listing wheels, reading parts of one, and downloading it whole."""

import hashlib
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import IO, TYPE_CHECKING
from zipfile import BadZipFile, ZipFile

from tffarm.errors import UnavailableError
from tffarm.storage.blobs import digest_of
from tffarm.targets.wheel import Wheel
from tffarm.tools import Progress

if TYPE_CHECKING:
    from pypi_simple import PyPISimple

_TIMEOUT_SECONDS = (5, 60)
_SECONDS_BETWEEN_REPORTS = 1
_PASSING_FAULTS = (429, 500, 502, 503, 504)


class Index:
    """The HTTP libraries are imported on first use: most requests are answered from what is stored."""

    def __init__(self, url: str | None) -> None:
        self._url = url
        self._addresses: dict[Wheel, str] = {}

    @cached_property
    def _client(self) -> "PyPISimple":
        from pypi_simple import PYPI_SIMPLE_ENDPOINT, PyPISimple
        from requests.adapters import HTTPAdapter
        from urllib3 import Retry

        client = PyPISimple(self._url or PYPI_SIMPLE_ENDPOINT)
        again = Retry(2, backoff_factor=0.5, status_forcelist=_PASSING_FAULTS, respect_retry_after_header=False)
        for scheme in ("http://", "https://"):
            client.s.mount(scheme, HTTPAdapter(max_retries=again))
        client.s.verify = os.environ.get("SSL_CERT_FILE") or True
        return client

    def wheels(self, distribution: str) -> list[Wheel]:
        from pypi_simple import NoSuchProjectError

        with _reaching(f"list {distribution}"):
            try:
                page = self._client.get_project_page(distribution, timeout=_TIMEOUT_SECONDS)
            except NoSuchProjectError:
                return []
        listed = {
            Wheel(distribution=distribution, version=file.version, filename=file.filename, sha256=sha256): file.url
            for file in page.packages
            if file.package_type == "wheel" and file.version and (sha256 := file.digests.get("sha256"))
        }
        self._addresses.update(listed)
        return list(listed)

    @contextmanager
    def browse(self, wheel: Wheel) -> Iterator[ZipFile]:
        """Open a wheel where it lies. Only the members that are read are fetched, each checked by its CRC."""
        from remotezip import RemoteZip

        address = self._address(wheel)
        with (
            _reaching(f"read {wheel.filename}"),
            RemoteZip(address, session=self._client.s, timeout=_TIMEOUT_SECONDS) as archive,
        ):
            yield archive

    def download(self, wheel: Wheel, destination: Path, progress: Progress) -> None:
        """Fetch what `destination` still lacks of the wheel. A file with the wrong digest is removed."""
        if destination.exists():
            # What an earlier download left may be whole, or damaged, so the rest gets one try on top of it.
            if digest_of(destination) == wheel.sha256 or self._complete(wheel, destination, progress):
                return
            progress(f"What was kept of {wheel.filename} is damaged. Starting again.")
        if not self._complete(wheel, destination, progress):
            raise UnavailableError(
                f"{wheel.filename} arrived damaged: its SHA-256 is not the one that the index lists."
            )

    def _complete(self, wheel: Wheel, destination: Path, progress: Progress) -> bool:
        """A connection that breaks is taken up again for as long as each one gets further."""
        with destination.open("ab") as file:
            while True:
                size = file.tell()
                try:
                    digest = self._fetch_rest(wheel, destination, file, progress)
                    break
                except UnavailableError:
                    if file.tell() <= size:
                        raise
        if digest != wheel.sha256:
            destination.unlink()
        return digest == wheel.sha256

    def _fetch_rest(self, wheel: Wheel, destination: Path, file: IO[bytes], progress: Progress) -> str:
        """The digest of the whole file."""
        address = self._address(wheel)
        resume = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
        with (
            _reaching(f"download {wheel.filename}"),
            self._client.s.get(address, headers=resume, stream=True, timeout=_TIMEOUT_SECONDS) as response,
        ):
            if response.status_code == HTTPStatus.OK:
                file.truncate(file.seek(0))
            file.flush()
            with destination.open("rb") as kept:
                digest = hashlib.file_digest(kept, "sha256")
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return digest.hexdigest()
            response.raise_for_status()
            total = file.tell() + int(response.headers.get("Content-Length", 0))
            reported_at = 0.0
            for chunk in response.iter_content(1 << 20):
                file.write(chunk)
                digest.update(chunk)
                if time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
                    reported_at = time.monotonic()
                    progress(f"Downloading {wheel.filename}: {file.tell() >> 20} of {total >> 20} MB")
        return digest.hexdigest()

    def _address(self, wheel: Wheel) -> str:
        if wheel not in self._addresses and wheel not in self.wheels(wheel.distribution):
            raise UnavailableError(f"The package index no longer lists {wheel.filename} with the same digest.")
        return self._addresses[wheel]


@contextmanager
def _reaching(action: str) -> Iterator[None]:
    from remotezip import RangeNotSupported, RemoteZipError
    from requests import RequestException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except RangeNotSupported as error:
        raise UnavailableError(f"Cannot {action}: the package index must answer HTTP range requests.") from error
    except (RequestException, HTTPError, RemoteZipError, BadZipFile, EOFError, zlib.error) as error:
        # The error's own text holds the address, and with it a mirror's credentials.
        raise UnavailableError(
            f"Cannot {action}: the package index failed with {type(error).__name__}. "
            "Check the network, TFFARM_INDEX_URL and SSL_CERT_FILE."
        ) from error

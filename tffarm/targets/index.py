"""The package index: listing wheels, reading parts of one, and downloading it whole."""

import hashlib
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit
from zipfile import BadZipFile, ZipFile

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from tffarm.disk.digests import digest_of
from tffarm.disk.tools import Progress, Tools
from tffarm.errors import UnavailableError
from tffarm.targets.wheel import ListedWheel, Wheel

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage
    from requests import Session

_TIMEOUT_SECONDS = (5, 60)
_SECONDS_BETWEEN_REPORTS = 1
# With a content encoding, a range would count the compressed bytes and not the file's.
_NO_ENCODING = {"Accept-Encoding": "identity"}
_CACHED_WHEEL = "whole.whl"


@dataclass(frozen=True)
class _Link:
    url: str
    sha256: str | None


@dataclass(frozen=True)
class PublishedWheel:
    """A wheel with what else the index says of it. A mirror may say neither."""

    wheel: ListedWheel
    requires_python: str | None
    uploaded: datetime | None


@dataclass(frozen=True)
class Project:
    """What the index lists under one name. For an unknown name, that is nothing."""

    wheels: list[PublishedWheel]
    source_versions: set[Version]
    first_uploaded: datetime | None


class Index:
    """A client of a simple index (PEP 503). It imports its HTTP libraries lazily, since most lookups are cache hits.

    If the index supports no range requests or lists no digests, a wheel is downloaded whole in order to be read, and is
    cached in `tools`.
    """

    def __init__(self, url: str | None, tools: Tools | None = None) -> None:
        self._url = url
        self._tools = tools
        self._links: dict[str, _Link] = {}

    def wheels(self, distribution: str) -> list[ListedWheel]:
        return [published.wheel for published in self.project(distribution).wheels]

    def project(self, distribution: str) -> Project:
        files, wheels, source_versions = self.files(distribution), [], set()
        for file in files:
            wheel = _as_wheel(distribution, file)
            if wheel:
                self._links[wheel.filename] = _Link(file.url, wheel.sha256)
                wheels.append(PublishedWheel(wheel, file.requires_python, file.upload_time))
            elif file.package_type == "sdist":
                with suppress(InvalidVersion):
                    source_versions.add(Version(file.version or ""))
        first_uploaded = min((file.upload_time for file in files if file.upload_time), default=None)
        return Project(wheels, source_versions, first_uploaded)

    def files(self, distribution: str) -> list["DistributionPackage"]:
        from pypi_simple import ACCEPT_ANY, ProjectPage

        with _index_errors(f"list {distribution}"):
            url = f"{self._endpoint}/{canonicalize_name(distribution)}/"
            response = self._session.get(url, headers={"Accept": ACCEPT_ANY}, timeout=_TIMEOUT_SECONDS)
            if response.status_code == HTTPStatus.NOT_FOUND:
                return []
            response.raise_for_status()
            if "json" not in response.headers.get("Content-Type", ""):
                return ProjectPage.from_html(distribution, response.content, response.url).packages
            # Like pip, treat a file with no "hashes" key as one with no digests.
            page = response.json(object_hook=lambda item: {"hashes": {}} | item if "filename" in item else item)
            return ProjectPage.from_json_data(page, response.url).packages

    def read(self, file: "DistributionPackage") -> Iterator[bytes]:
        """Yield the bytes of one of `files`, unverified."""
        with (
            _index_errors(f"download {file.filename}"),
            self._session.get(file.url, headers=_NO_ENCODING, stream=True, timeout=_TIMEOUT_SECONDS) as response,
        ):
            response.raise_for_status()
            yield from response.iter_content(1 << 16)

    def identify(self, listed: ListedWheel) -> Wheel:
        """Return the wheel with its SHA-256, downloading it if the index lists none."""
        sha256 = listed.sha256
        if not sha256:
            with self._local_copy(listed) as path:
                sha256 = digest_of(path)
        return Wheel(distribution=listed.distribution, version=listed.version, filename=listed.filename, sha256=sha256)

    @contextmanager
    def browse(self, wheel: Wheel | ListedWheel) -> Iterator[ZipFile]:
        """Open a remote wheel as a zip. Only the members that are read are fetched, each checked by its CRC."""
        with _index_errors(f"read {wheel.filename}"), ExitStack() as stack:
            remote = None if self._cached_copy(wheel) else self._open_by_ranges(wheel)
            yield stack.enter_context(remote or ZipFile(stack.enter_context(self._local_copy(wheel))))

    def download(self, wheel: Wheel | ListedWheel, destination: Path, progress: Progress) -> None:
        """Download the wheel, resuming if `destination` holds a part of it. A file with the wrong digest is removed."""
        cached = self._cached_copy(wheel)
        if cached:
            shutil.copyfile(cached, destination)
        if destination.exists():
            # The existing file may be complete, partial or damaged. Try once to resume it before starting over.
            if digest_of(destination) == wheel.sha256 or self._resume(wheel, destination, progress):
                return
            progress(f"The partial download of {wheel.filename} is damaged. Starting again.")
        if not self._resume(wheel, destination, progress):
            raise UnavailableError(f"{wheel.filename} arrived damaged: its SHA-256 is not the one that it should have.")

    @cached_property
    def _endpoint(self) -> str:
        from pypi_simple import PYPI_SIMPLE_ENDPOINT

        from tffarm.targets.index_session import without_credentials

        return without_credentials(self._url or PYPI_SIMPLE_ENDPOINT).rstrip("/")

    @cached_property
    def _session(self) -> "Session":
        from tffarm.targets.index_session import open_session

        return open_session(self._url or self._endpoint)

    def _link(self, wheel: Wheel | ListedWheel) -> _Link:
        def known() -> _Link | None:
            link = self._links.get(wheel.filename)
            return link if link and len({link.sha256, wheel.sha256} - {None}) < 2 else None

        if not known():
            self.wheels(wheel.distribution)
        link = known()
        if not link:
            raise UnavailableError(f"The package index no longer lists {wheel.filename} with the same digest.")
        return link

    def _open_by_ranges(self, wheel: Wheel | ListedWheel) -> ZipFile | None:
        """Open the wheel with range requests, or return None if the index does not support them.

        The size comes from a request for the first byte, since not every server supports suffix ranges or HEAD.
        """
        from remotezip import RangeNotSupported, RemoteFetcher, RemoteZip

        url, first_byte = self._link(wheel).url, {"Range": "bytes=0-0", **_NO_ENCODING}
        with self._session.get(url, headers=first_byte, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            size = re.fullmatch(r"bytes 0-0/(\d+)", response.headers.get("Content-Range", ""))
            if not size:
                return None
            response.content  # noqa: B018 (reading the body lets the connection be reused)

        def sized_fetcher(*arguments: Any, **options: Any) -> Any:
            fetcher = RemoteFetcher(*arguments, **options)
            fetcher.get_file_size = lambda: int(size[1])
            return fetcher

        with suppress(RangeNotSupported):
            options = {"headers": _NO_ENCODING, "timeout": _TIMEOUT_SECONDS, "support_suffix_range": False}
            archive: ZipFile = RemoteZip(url, session=self._session, fetcher=sized_fetcher, **options)
            return archive
        return None

    def _cache_name(self, wheel: Wheel | ListedWheel) -> str:
        """Return the name under which the tools folder caches the whole wheel."""
        origin = self._link(wheel).sha256 or hashlib.sha256(self._endpoint.encode()).hexdigest()
        return f"wheels/{origin[:12]}-{wheel.filename}"

    def _cached_copy(self, wheel: Wheel | ListedWheel) -> Path | None:
        folder = self._tools.find(self._cache_name(wheel)) if self._tools else None
        return folder / _CACHED_WHEEL if folder else None

    @contextmanager
    def _local_copy(self, wheel: Wheel | ListedWheel) -> Iterator[Path]:
        def make(folder: Path) -> None:
            self.download(wheel, folder / _CACHED_WHEEL, lambda message: None)
            # With no digest to compare, the file could be a login page. Check that it is a zip.
            with _index_errors(f"read {wheel.filename}"):
                ZipFile(folder / _CACHED_WHEEL).close()

        if self._tools:
            yield (
                self._tools.ensure(self._cache_name(wheel), make, lambda message: None, evictable=True) / _CACHED_WHEEL
            )
            return
        with TemporaryDirectory(prefix="tffarm-wheel-") as folder:
            make(Path(folder))
            yield Path(folder, _CACHED_WHEEL)

    def _resume(self, wheel: Wheel | ListedWheel, destination: Path, progress: Progress) -> bool:
        """Download the rest of the wheel and return whether its digest is right, removing it if not.

        A broken connection is retried for as long as each attempt makes progress.
        """
        with destination.open("ab") as file:
            while True:
                size = file.tell()
                try:
                    digest = self._fetch_rest(wheel, destination, file, progress)
                    break
                except UnavailableError:
                    if file.tell() <= size:
                        raise
        is_intact = (wheel.sha256 or self._link(wheel).sha256) in (digest, None)
        if not is_intact:
            destination.unlink()
        return is_intact

    def _fetch_rest(self, wheel: Wheel | ListedWheel, destination: Path, file: IO[bytes], progress: Progress) -> str:
        """Append the missing bytes to the file with one request, and return the SHA-256 of the whole file."""
        url = self._link(wheel).url
        resume = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
        with (
            _index_errors(f"download {wheel.filename}"),
            self._session.get(url, headers=resume | _NO_ENCODING, stream=True, timeout=_TIMEOUT_SECONDS) as response,
        ):
            if response.status_code == HTTPStatus.OK:
                file.truncate(file.seek(0))
            file.flush()
            with destination.open("rb") as existing:
                digest = hashlib.file_digest(existing, "sha256")
            if resume and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return digest.hexdigest()
            response.raise_for_status()
            length = int(response.headers.get("Content-Length", 0))
            total = f" of {file.tell() + length >> 20}" if length else ""
            reported_at = 0.0
            for chunk in response.iter_content(1 << 20):
                file.write(chunk)
                digest.update(chunk)
                if time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
                    reported_at = time.monotonic()
                    progress(f"Downloading {wheel.filename}: {file.tell() >> 20}{total} MB")
        return digest.hexdigest()


def _as_wheel(distribution: str, file: "DistributionPackage") -> ListedWheel | None:
    # A web server's directory listing truncates long names in the link's text, so fall back on the URL.
    filename = file.filename if file.filename.endswith(".whl") else unquote(urlsplit(file.url).path)
    filename = filename.rpartition("/")[2]
    try:
        name, version, _, _ = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return None
    if name != canonicalize_name(distribution):
        return None
    sha256 = file.digests.get("sha256", "").lower()
    return ListedWheel(
        distribution=distribution,
        version=str(version),
        filename=filename,
        sha256=sha256 if re.fullmatch("[0-9a-f]{64}", sha256) else None,
        yanked=(file.yanked_reason or "") if file.is_yanked else None,
    )


@contextmanager
def _index_errors(action: str) -> Iterator[None]:
    """Turn any failure of the index into an `UnavailableError` that says what to check."""
    from pypi_simple import UnsupportedRepoVersionError
    from remotezip import RemoteZipError
    from requests import HTTPError as StatusError
    from requests import RequestException
    from urllib3.exceptions import HTTPError

    errors = (RequestException, HTTPError, RemoteZipError, UnsupportedRepoVersionError, BadZipFile, zlib.error)
    try:
        yield
    except (*errors, EOFError, ValueError) as error:
        status = error.response.status_code if isinstance(error, StatusError) and error.response is not None else None
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            advice = "Check the user name and password in TFFARM_INDEX_URL. They are sent only to its host and port."
        else:
            advice = "Check the network, TFFARM_INDEX_URL and SSL_CERT_FILE."
        # The original error quotes the URL, which may hold a mirror's token, so it is kept out of the traceback too.
        raise UnavailableError(
            f"Cannot {action}: the package index failed with {status or type(error).__name__}. {advice}"
        ) from None

"""The package index: listing wheels, reading parts of one, and downloading it whole."""

import hashlib
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit
from zipfile import BadZipFile, ZipFile

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from tffarm.disk.digests import digest_of
from tffarm.disk.tools import Progress, Tools
from tffarm.errors import UnavailableError
from tffarm.targets.wheel import ListedWheel, Wheel

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage
    from requests import Session

_TIMEOUT_SECONDS = (5, 60)
_SECONDS_BETWEEN_REPORTS = 1
# A range of a compressed answer would be no range of the file.
_AS_STORED = {"Accept-Encoding": "identity"}
_WHOLE = "whole.whl"


@dataclass(frozen=True)
class _Link:
    url: str
    sha256: str | None


class Index:
    """Any simple index. The HTTP libraries are imported on first use: most requests are answered from what is stored.

    A wheel is fetched whole to be read where the index answers no ranges or lists no digests. `tools` then keeps it.
    """

    def __init__(self, url: str | None, tools: Tools | None = None) -> None:
        self._url = url
        self._tools = tools
        self._links: dict[str, _Link] = {}

    def wheels(self, distribution: str) -> list[ListedWheel]:
        wheels = []
        for file in self._files(distribution):
            if wheel := _as_wheel(distribution, file):
                self._links[wheel.filename] = _Link(file.url, wheel.sha256)
                wheels.append(wheel)
        return wheels

    def identify(self, listed: ListedWheel) -> Wheel:
        """The wheel with its digest."""
        if not (sha256 := listed.sha256):
            with self._whole(listed) as path:
                sha256 = digest_of(path)
        return Wheel(distribution=listed.distribution, version=listed.version, filename=listed.filename, sha256=sha256)

    @contextmanager
    def browse(self, wheel: Wheel | ListedWheel) -> Iterator[ZipFile]:
        """Open a wheel where it lies. Only the members that are read are fetched, each checked by its CRC."""
        with _reaching(f"read {wheel.filename}"), ExitStack() as stack:
            remote = None if self._kept(wheel) else self._open_by_ranges(wheel)
            yield stack.enter_context(remote or ZipFile(stack.enter_context(self._whole(wheel))))

    def download(self, wheel: Wheel | ListedWheel, destination: Path, progress: Progress) -> None:
        """Fetch what `destination` still lacks of the wheel. A file with the wrong digest is removed."""
        if kept := self._kept(wheel):
            shutil.copyfile(kept, destination)
        if destination.exists():
            # What an earlier download left may be whole, or damaged, so the rest gets one try on top of it.
            if digest_of(destination) == wheel.sha256 or self._complete(wheel, destination, progress):
                return
            progress(f"What was kept of {wheel.filename} is damaged. Starting again.")
        if not self._complete(wheel, destination, progress):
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

    def _files(self, distribution: str) -> list["DistributionPackage"]:
        from pypi_simple import ACCEPT_ANY, ProjectPage

        with _reaching(f"list {distribution}"):
            url = f"{self._endpoint}/{canonicalize_name(distribution)}/"
            response = self._session.get(url, headers={"Accept": ACCEPT_ANY}, timeout=_TIMEOUT_SECONDS)
            if response.status_code == HTTPStatus.NOT_FOUND:
                return []
            response.raise_for_status()
            if "json" not in response.headers.get("Content-Type", ""):
                return ProjectPage.from_html(distribution, response.content, response.url).packages
            # Like pip, this takes a file that lacks the key for one with no digests.
            page = response.json(object_hook=lambda item: {"hashes": {}} | item if "filename" in item else item)
            return ProjectPage.from_json_data(page, response.url).packages

    def _link(self, wheel: Wheel | ListedWheel) -> _Link:
        def known() -> _Link | None:
            link = self._links.get(wheel.filename)
            return link if link and len({link.sha256, wheel.sha256} - {None}) < 2 else None

        if not known():
            self.wheels(wheel.distribution)
        if not (link := known()):
            raise UnavailableError(f"The package index no longer lists {wheel.filename} with the same digest.")
        return link

    def _open_by_ranges(self, wheel: Wheel | ListedWheel) -> ZipFile | None:
        """None if the index answers no ranges. It is asked for the size: not all know suffix ranges, or HEAD."""
        from remotezip import RangeNotSupported, RemoteFetcher, RemoteZip

        url, first_byte = self._link(wheel).url, {"Range": "bytes=0-0", **_AS_STORED}
        with self._session.get(url, headers=first_byte, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            size = re.fullmatch(r"bytes 0-0/(\d+)", response.headers.get("Content-Range", ""))
            if not size:
                return None
            response.content  # noqa: B018 (a response that was read leaves its connection for the next)

        def sized_fetcher(*arguments: Any, **options: Any) -> Any:
            fetcher = RemoteFetcher(*arguments, **options)
            fetcher.get_file_size = lambda: int(size[1])
            return fetcher

        with suppress(RangeNotSupported):
            options = {"headers": _AS_STORED, "timeout": _TIMEOUT_SECONDS, "support_suffix_range": False}
            archive: ZipFile = RemoteZip(url, session=self._session, fetcher=sized_fetcher, **options)
            return archive
        return None

    def _entry(self, wheel: Wheel | ListedWheel) -> str:
        """The name in the tools folder of a wheel that was fetched whole."""
        origin = self._link(wheel).sha256 or hashlib.sha256(self._endpoint.encode()).hexdigest()
        return f"wheels/{origin[:12]}-{wheel.filename}"

    def _kept(self, wheel: Wheel | ListedWheel) -> Path | None:
        folder = self._tools.find(self._entry(wheel)) if self._tools else None
        return folder / _WHOLE if folder else None

    @contextmanager
    def _whole(self, wheel: Wheel | ListedWheel) -> Iterator[Path]:
        def make(folder: Path) -> None:
            self.download(wheel, folder / _WHOLE, lambda message: None)
            # With no digest to hold it against, it could be a login page.
            with _reaching(f"read {wheel.filename}"):
                ZipFile(folder / _WHOLE).close()

        if self._tools:
            yield self._tools.ensure(self._entry(wheel), make, lambda message: None, evictable=True) / _WHOLE
            return
        with TemporaryDirectory(prefix="tffarm-wheel-") as folder:
            make(Path(folder))
            yield Path(folder, _WHOLE)

    def _complete(self, wheel: Wheel | ListedWheel, destination: Path, progress: Progress) -> bool:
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
        is_sound = (wheel.sha256 or self._link(wheel).sha256) in (digest, None)
        if not is_sound:
            destination.unlink()
        return is_sound

    def _fetch_rest(self, wheel: Wheel | ListedWheel, destination: Path, file: IO[bytes], progress: Progress) -> str:
        """The digest of the whole file."""
        url = self._link(wheel).url
        resume = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
        with (
            _reaching(f"download {wheel.filename}"),
            self._session.get(url, headers=resume | _AS_STORED, stream=True, timeout=_TIMEOUT_SECONDS) as response,
        ):
            if response.status_code == HTTPStatus.OK:
                file.truncate(file.seek(0))
            file.flush()
            with destination.open("rb") as kept:
                digest = hashlib.file_digest(kept, "sha256")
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
    # A web server's own listing of a folder shortens the names that it shows.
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
def _reaching(action: str) -> Iterator[None]:
    from pypi_simple import UnsupportedRepoVersionError
    from remotezip import RemoteZipError
    from requests import HTTPError as StatusError
    from requests import RequestException
    from urllib3.exceptions import HTTPError

    faults = (RequestException, HTTPError, RemoteZipError, UnsupportedRepoVersionError, BadZipFile, zlib.error)
    try:
        yield
    except (*faults, EOFError, ValueError) as error:
        status = error.response.status_code if isinstance(error, StatusError) and error.response is not None else None
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            advice = "Check the user name and password in TFFARM_INDEX_URL, which only its own host and port are sent."
        else:
            advice = "Check the network, TFFARM_INDEX_URL and SSL_CERT_FILE."
        # The error's own text holds the address, where a mirror may have a token. So it stays out of tracebacks too.
        raise UnavailableError(
            f"Cannot {action}: the package index failed with {status or type(error).__name__}. {advice}"
        ) from None

"""Copying into the sandbox the files that Bazel could not download. Bazel verifies each checksum again."""

import base64
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from tffarm.errors import InvalidInputError
from tffarm.farm.protobuf import fields, messages
from tffarm.settings import Settings
from tffarm.targets.downloads import DownloadError
from tffarm_worker.bazel.downloads import Checksum, Downloads
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import Shell

LOG = "repositories.log"
BAZELRC = "downloads.bazelrc"

_FOLDER = "downloads"
_MAX_FILES = 1000
_MAX_ADDRESSES = 10
_MAX_LOG_BYTES = 64 << 20


# The field numbers of the messages in Bazel's workspace_log.proto.
class _WorkspaceEvent(IntEnum):
    CONTEXT = 2
    DOWNLOAD_EVENT = 4
    DOWNLOAD_AND_EXTRACT_EVENT = 5


class _DownloadEvent(IntEnum):
    URL = 1
    SHA256 = 3
    INTEGRITY = 5


class _DownloadAndExtractEvent(IntEnum):
    URL = 1
    SHA256 = 3
    INTEGRITY = 6


_DOWNLOAD_EVENTS: dict[_WorkspaceEvent, type[_DownloadEvent | _DownloadAndExtractEvent]] = {
    _WorkspaceEvent.DOWNLOAD_EVENT: _DownloadEvent,
    _WorkspaceEvent.DOWNLOAD_AND_EXTRACT_EVENT: _DownloadAndExtractEvent,
}


@dataclass(frozen=True)
class _Download:
    repository: str
    urls: tuple[str, ...]
    checksum: Checksum | None

    @property
    def file_name(self) -> str:
        """The name under which Bazel looks for the file: the last part of its first address."""
        name = PurePosixPath(urlsplit(self.urls[0]).path).name
        return name if name.strip(".") else "temp"


class Fetcher:
    """Reads from Bazel's log what it tried to download, and supplies those files."""

    def __init__(self, shell: Shell, settings: Settings, journal: Journal, scratch: Path) -> None:
        self.problems: list[str] = []
        """The reason for each download of the last run that failed."""
        self._journal = journal
        self._scratch = scratch
        self._shell = shell
        self._downloads = Downloads(settings.data_dir.resolve(), settings.bazel, journal.progress)
        self._tried: dict[_Download, str | None] = {}
        shell.copy_into({BAZELRC: "", LOG: ""})

    def supply_missing(self) -> bool:
        """Fetch what a failed run of Bazel lacked, and return whether another run could get further."""
        wanted = list(dict.fromkeys(self._read_log()))
        new = [download for download in wanted if download not in self._tried]
        if len(self._tried) + len(new) > _MAX_FILES:
            raise InvalidInputError(f"The build asks for more than the limit of {_MAX_FILES:,} downloads.")
        for download in new:
            self._tried[download] = self._supply(download)
        self.problems = [problem for download in wanted if (problem := self._tried[download])]
        folders = {self._shell.work / _FOLDER / str(d.checksum) for d, problem in self._tried.items() if not problem}
        self._shell.copy_into({BAZELRC: "".join(f'build "--distdir={folder}"\n' for folder in sorted(folders))})
        return any(self._tried[download] is None for download in new)

    def _supply(self, download: _Download) -> str | None:
        """Copy one download into the sandbox. Return None, or the reason why it could not be fetched."""
        start = f"The repository @{download.repository} cannot be fetched."
        if download.checksum is None:
            return f"{start} It gives no sha256 for {download.urls[0]}, and the farm downloads only by checksum."
        reasons = []
        file = self._downloads.open(download.checksum)
        for url in download.urls[:_MAX_ADDRESSES]:
            if file is None:
                self._journal.progress(f"Fetching @{download.repository} from {url}")
                try:
                    self._downloads.fetch(url, download.checksum)
                except DownloadError as error:
                    reasons.append(f"{url} {error}.")
                file = self._downloads.open(download.checksum)
        if file is None:
            return " ".join([start, *reasons])
        copy = self._scratch / "download"
        with file, copy.open("wb") as destination:
            shutil.copyfileobj(file, destination)
        self._shell.copy_into({f"{_FOLDER}/{download.checksum}/{download.file_name}": copy})
        self._journal.note_input(f"@{download.repository} {download.file_name}", download.checksum.value)
        return None

    def _read_log(self) -> Iterator[_Download]:
        log = self._scratch / LOG
        self._shell.copy_out({LOG: log})
        # A Bazel that crashed leaves half an event.
        with log.open("rb") as file, suppress(ValueError):
            for event in map(fields, messages(file.read(_MAX_LOG_BYTES))):
                repository = re.split("[ @]", _text(event[_WorkspaceEvent.CONTEXT]))[-1]
                for field, message in _DOWNLOAD_EVENTS.items():
                    for download in map(fields, event[field]):
                        urls = tuple(_text([url]) for url in download[message.URL])
                        if urls:
                            checksum = _checksum(download[message.SHA256], download[message.INTEGRITY])
                            yield _Download(repository, urls, checksum)


def _text(values: list[bytes]) -> str:
    return "".join(filter(str.isprintable, b"".join(values).decode()))


def _checksum(sha256: list[bytes], integrity: list[bytes]) -> Checksum | None:
    if re.fullmatch(r"[0-9a-fA-F]{64}", _text(sha256)):
        return Checksum("sha256", _text(sha256).lower())
    if match := re.fullmatch(r"(sha256|sha384|sha512)-([A-Za-z0-9+/=]{44,88})", _text(integrity)):
        return Checksum(match[1], base64.b64decode(match[2]).hex())
    return None

"""Bazel's log of what its repository rules did, read for the downloads that they declared."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

from tffarm.farm.protobuf import fields, messages
from tffarm_worker.downloads.cache import Checksum
from tffarm_worker.downloads.downloader import Declaration

_MAX_LOG_BYTES = 64 << 20
_MAX_ADDRESSES = 10
_DOWNLOAD_FAILED = re.compile(r"Error downloading \[([^]\n]+)\] to \S*?/external/([^/\s]+)/")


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


def declared_downloads(log: Path) -> Iterator[Declaration]:
    # A Bazel that crashed leaves half an event.
    with log.open("rb") as file, suppress(ValueError):
        for event in map(fields, messages(file.read(_MAX_LOG_BYTES))):
            repository = re.split("[ @]", _text(event[_WorkspaceEvent.CONTEXT]))[-1]
            for field, message in _DOWNLOAD_EVENTS.items():
                for download in map(fields, event[field]):
                    urls = tuple(_text([url]) for url in download[message.URL][:_MAX_ADDRESSES])
                    if urls:
                        checksum = _checksum(download[message.SHA256], download[message.INTEGRITY])
                        yield Declaration(repository, urls, checksum)


def as_requested(declarations: Sequence[Declaration], output: str) -> list[Declaration]:
    """Give each failed download the addresses that Bazel's error names. A downloader config may have rewritten them."""
    requested = list(declarations)
    # A repository's rule ends at the download that fails.
    last = {one.repository: index for index, one in enumerate(declarations)}
    for urls, repository in _DOWNLOAD_FAILED.findall(output):
        if (index := last.get(repository)) is not None:
            requested[index] = replace(declarations[index], urls=tuple(urls.split(", ")[:_MAX_ADDRESSES]))
    return requested


def _text(values: list[bytes]) -> str:
    return "".join(filter(str.isprintable, b"".join(values).decode()))


def _checksum(sha256: list[bytes], integrity: list[bytes]) -> Checksum | None:
    if re.fullmatch(r"[0-9a-fA-F]{64}", _text(sha256)):
        return Checksum("sha256", _text(sha256).lower())
    if match := re.fullmatch(r"(sha256|sha384|sha512)-([A-Za-z0-9+/=]{44,88})", _text(integrity)):
        return Checksum(match[1], base64.b64decode(match[2]).hex())
    return None

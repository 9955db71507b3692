"""Answering requests for pip's default index from the farm's own, whose credentials stay in the worker."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from http import HTTPStatus
from urllib.parse import quote, unquote, urlsplit

import httpx
from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, UnparsableFilenameError, parse_filename

from tffarm.errors import UnavailableError
from tffarm.targets.downloads import DownloadError
from tffarm.targets.index import Index
from tffarm_worker.downloads.cache import Checksum
from tffarm_worker.downloads.hosts import HostList

_IN_THE_INDEX = re.compile(rf"{re.escape(PYPI_SIMPLE_ENDPOINT)}(?P<project>\w[\w.-]*)/(?P<file>[^/?]*)")
# Where the default index keeps its files. rules_python, for one, downloads pip itself from there.
_FILE_PATH = re.compile(r"/packages/(?:[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}|source/\w/[\w.-]+)/([^/]+)")


@dataclass(frozen=True)
class IndexRequest:
    project: str
    file_name: str
    """Empty for the project's page."""

    @classmethod
    def parse(cls, url: httpx.URL, hosts: HostList) -> "IndexRequest | None":
        """Return what an address asks of the index. A listed host that only has the same layout is asked itself."""
        if not hosts.has_package_index:
            return None
        if match := _IN_THE_INDEX.fullmatch(str(url)):
            return cls(match["project"], url.path.rpartition("/")[2])
        match = None if hosts.lists(url) else _FILE_PATH.fullmatch(url.path)
        try:
            return cls(parse_filename(match[1])[0], match[1]) if match else None
        except UnparsableFilenameError:
            return None


def project_page(index: Index, project: str) -> bytes:
    """Return a page whose links are relative, so that pip asks the same way for the files."""
    return "".join(map(_link, _files(index, project))).encode()


def project_file(index: Index, request: IndexRequest) -> tuple[Iterator[bytes], Checksum | None]:
    """Return a file's bytes, which are not requested until they are read, and the checksum that the index lists."""
    file = next((one for one in _files(index, request.project) if _name(one) == request.file_name), None)
    if not file:
        raise DownloadError("is not on the farm's package index", HTTPStatus.NOT_FOUND)

    def read() -> Iterator[bytes]:
        try:
            yield from index.read(file)
        except UnavailableError as error:
            raise _unavailable(error) from error

    sha256 = file.digests.get("sha256", "").lower()
    return read(), Checksum("sha256", sha256) if re.fullmatch("[0-9a-f]{64}", sha256) else None


def _files(index: Index, project: str) -> list[DistributionPackage]:
    try:
        return index.files(project)
    except UnavailableError as error:
        raise _unavailable(error) from error


def _name(file: DistributionPackage) -> str:
    """Return the name that pip goes by. A web server's directory listing shortens the one in a link's text."""
    return unquote(urlsplit(file.url).path.rpartition("/")[2])


def _link(file: DistributionPackage) -> str:
    fragment = f"#sha256={file.digests['sha256']}" if "sha256" in file.digests else ""
    attributes = {
        "href": f"{quote(_name(file))}{fragment}",
        "data-requires-python": file.requires_python,
        "data-yanked": (file.yanked_reason or "") if file.is_yanked else None,
    }
    words = (f'{name}="{escape(value)}"' for name, value in attributes.items() if value is not None)
    return f"<a {' '.join(words)}>{escape(_name(file))}</a>\n"


def _unavailable(error: UnavailableError) -> DownloadError:
    return DownloadError(f"cannot be fetched: {str(error).rstrip('.')}", HTTPStatus.SERVICE_UNAVAILABLE)

"""Streaming a file from a path or a URL."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from http import HTTPStatus
from pathlib import Path

import httpx

from tffarm.disk.digests import chunks_of

_MAX_REDIRECTS = 10
_TIMEOUT_SECONDS = 60
DEFAULT_PORTS = {"http": 80, "https": 443}

# Reading them takes longer than a small download.
_trusted_authorities = cache(httpx.create_ssl_context)


class DownloadError(Exception):
    """A download failed. The message completes a sentence that starts with the file's address."""

    def __init__(self, message: str, status: int = HTTPStatus.FAILED_DEPENDENCY) -> None:
        super().__init__(message)
        self.status = int(status)
        """What a proxy answers in its place. Clients do not retry the default."""


def read_location(location: str) -> Iterator[bytes]:
    """Yield the bytes of a path or URL that the operator configured. It is trusted, so no host is checked."""
    if location.startswith(("http://", "https://")):
        yield from read_url(location, lambda request: None)
        return
    try:
        yield from chunks_of(Path(location))
    except OSError as error:
        raise DownloadError(f"cannot be read: {error.strerror}") from error


def read_url(url: str, guard: Callable[[httpx.Request], None]) -> Iterator[bytes]:
    """Yield the body of a URL. `guard` is called before each request, redirects included, and may raise."""
    try:
        headers = {"Accept-Encoding": "identity"}
        with httpx.Client(timeout=_TIMEOUT_SECONDS, headers=headers, verify=_trusted_authorities()) as client:
            request = client.build_request("GET", url)
            for _ in range(_MAX_REDIRECTS):
                if request.url.scheme not in DEFAULT_PORTS:
                    raise DownloadError("is not an http or https address")
                guard(request)
                with closing(client.send(request, stream=True)) as response:
                    if response.is_success:
                        # Some servers label a .tar.gz as gzip-encoded. The checksum is that of the file.
                        yield from response.iter_raw()
                        return
                    if not response.next_request:
                        status = response.status_code if response.is_error else HTTPStatus.FAILED_DEPENDENCY
                        raise DownloadError(f"answers {response.status_code} {response.reason_phrase}", status)
                    request = response.next_request
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise DownloadError(f"cannot be fetched: {error}") from error
    raise DownloadError(f"redirects more than {_MAX_REDIRECTS} times")

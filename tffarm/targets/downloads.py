"""Streaming a file from a path or a URL."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import httpx

from tffarm.disk.digests import chunks_of

_MAX_REDIRECTS = 10
_TIMEOUT_SECONDS = 60
DEFAULT_PORTS = {"http": 80, "https": 443}


class DownloadError(Exception):
    """A download failed. The message completes a sentence that starts with the file's address."""


def read_location(location: str) -> Iterator[bytes]:
    """Yield the bytes of a path or URL that the operator configured. It is trusted, so no host is checked."""
    if location.startswith(("http://", "https://")):
        yield from read_url(location, lambda url: None)
        return
    try:
        yield from chunks_of(Path(location))
    except OSError as error:
        raise DownloadError(f"cannot be read: {error.strerror}") from error


def read_url(url: str, check_url: Callable[[httpx.URL], None]) -> Iterator[bytes]:
    """Yield the body of a URL. `check_url` is called before each request, redirects included, and may raise."""
    try:
        with httpx.Client(timeout=_TIMEOUT_SECONDS, headers={"Accept-Encoding": "identity"}) as client:
            request = client.build_request("GET", url)
            for _ in range(_MAX_REDIRECTS):
                if request.url.scheme not in DEFAULT_PORTS:
                    raise DownloadError("is not an http or https address")
                check_url(request.url)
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

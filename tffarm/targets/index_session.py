"""The HTTP session for the package index, which sends the index's credentials to its origin and to no other."""

import base64
import os
from typing import Any
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from requests import PreparedRequest, Response, Session
from requests.adapters import HTTPAdapter
from urllib3 import Retry

_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)
_PORTS = {"http": 80, "https": 443}


def open_session(index_url: str) -> Session:
    """Return a session that adds the credentials of `index_url` itself. Give it URLs `without_credentials`."""
    session = Session()
    adapter = _IndexAdapter(urlsplit(index_url))
    for scheme in _PORTS:
        session.mount(f"{scheme}://", adapter)
    session.verify = os.environ.get("SSL_CERT_FILE") or True
    return session


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


class _IndexAdapter(HTTPAdapter):
    """Retries transient errors, and decides for each request, redirects included, whether it gets credentials."""

    def __init__(self, index: SplitResult) -> None:
        retry = Retry(
            2,
            backoff_factor=0.5,
            status_forcelist=_TRANSIENT_STATUSES,
            respect_retry_after_header=False,
            raise_on_status=False,
        )
        super().__init__(max_retries=retry)
        self._index = index
        self._origins = {_origin(index)}
        if _origin(index) == ("http", index.hostname, 80):
            self._origins.add(("https", index.hostname, 443))

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        index = self._index
        if index.username is not None and _origin(urlsplit(request.url or "")) in self._origins:
            # A copy, since the request that follows a redirect is made from the original.
            request = request.copy()
            credentials = unquote_to_bytes(f"{index.username}:{index.password or ''}")
            request.headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        return super().send(request, *arguments, **options)


def _origin(url: SplitResult) -> tuple[str, str | None, int | None]:
    return url.scheme, url.hostname, url.port or _PORTS.get(url.scheme)

"""Serving an artifact over HTTP, with ETags and range requests."""

import logging
import re
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import chain
from urllib.parse import quote

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from tffarm.disk.digests import Blob
from tffarm.errors import GoneError, NotFoundError, UnavailableError
from tffarm.farm.db import submissions
from tffarm.farm.db.database import DATABASE_ERRORS
from tffarm.farm.instance import Farm
from tffarm.farm.storage.blobs import LostBlobError
from tffarm.results import Build
from tffarm_api.sendfile import SendfileResponse

_MEDIA_TYPE = "application/octet-stream"
_ONE_RANGE = re.compile(r"bytes=(\d{0,19})-(\d{0,19})", re.ASCII | re.IGNORECASE)
# Sending a file costs the connection, which a small download would rather keep.
_MIN_SENDFILE_BYTES = 4 << 20
_BUILD_AGAIN = "Submit the same request to build it again."

logger = logging.getLogger(__name__)


def send_artifact(
    request: Request, farm: Farm, build: Build, name: str, filename: str, *, may_redirect: bool = False
) -> Response:
    """Return a response with the artifact `name`, to be saved as `filename`. This blocks: call it from a thread."""
    files = [*build.artifacts, *build.attachments]
    artifact = next((artifact for artifact in files if artifact.name == name), None)
    if artifact is None:
        names = ", ".join(artifact.name for artifact in files) or "none"
        raise NotFoundError(f"Build {build.id} ({build.state}) has no artifact {name!r}. It has {names}.")
    if build.evicted_at:
        raise GoneError(f"The artifacts of build {build.id} were evicted. {_BUILD_AGAIN}")
    # On a full disk this write fails, but the database can still be read, so the download goes ahead.
    with suppress(*DATABASE_ERRORS):
        submissions.note_use(farm.database, build.id)
    blob, etag = Blob(artifact.sha256, artifact.size), f'"{artifact.sha256}"'
    headers = {"ETag": etag, "Accept-Ranges": "bytes", "X-Content-Type-Options": "nosniff"}
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    if may_redirect and farm.settings.s3_redirects and request.method == "GET" and (url := farm.blobs.signed_url(blob)):
        return RedirectResponse(url, headers={"ETag": etag, "Cache-Control": "no-store"})
    requested = (
        _range(request.headers.get("range", ""), blob.size) if request.headers.get("if-range", etag) == etag else None
    )
    part = requested or range(blob.size)
    headers |= {"Content-Length": str(len(part)), "Content-Disposition": _attachment(filename)}
    if requested:
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{blob.size}"
    try:
        return _body(farm, blob, range(0) if request.method == "HEAD" else part, 206 if requested else 200, headers)
    except LostBlobError as error:
        raise GoneError(f"{name} of build {build.id} is missing or damaged in the store. {_BUILD_AGAIN}") from error


def _body(farm: Farm, blob: Blob, part: range, status: int, headers: dict[str, str]) -> Response:
    if len(part) >= _MIN_SENDFILE_BYTES and (file := farm.blobs.open_file(blob, part)):
        return SendfileResponse(file, part, status, headers, _MEDIA_TYPE)
    chunks = farm.blobs.stream(blob, part)
    # Read the first chunk before the headers are sent, while a failure can still get an error status.
    first = next(chunks)
    if len(first) < len(part):
        return _Download(first, chunks, status, headers)
    chunks.close()
    return Response(first, status, headers, _MEDIA_TYPE)


class _Download(StreamingResponse):
    def __init__(self, first: bytes, rest: Generator[bytes, None, None], status: int, headers: dict[str, str]) -> None:
        super().__init__(chain([first], rest), status, headers, _MEDIA_TYPE)
        self._chunks = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with closing(self._chunks):
                await super().__call__(scope, receive, send)
        except (UnavailableError, *DATABASE_ERRORS) as error:
            # The connection closes short of Content-Length, which every client takes for a failure.
            logger.error("A download was broken off: %s", error)


def _range(header: str, size: int) -> range | None:
    """Return the bytes that a Range header asks for, or None to send the whole file.

    HTTP lets a server ignore a header that has several ranges, or that it does not understand.
    """
    match = _ONE_RANGE.fullmatch(header)
    first, last = match.groups() if match else ("", "")
    if not (first or last) or (first and last and int(first) > int(last)):
        return None
    part = range(size)[int(first) : int(last) + 1 if last else None] if first else range(max(size - int(last), 0), size)
    if not part:
        raise HTTPException(416, f"The file has only {size:,} bytes.", {"Content-Range": f"bytes */{size}"})
    return part


def _attachment(filename: str) -> str:
    quoted = quote(filename, safe="+")
    return f'attachment; filename="{filename}"' if quoted == filename else f"attachment; filename*=utf-8''{quoted}"

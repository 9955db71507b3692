"""The team cache: Bazel's HTTP cache protocol, under a prefix for each toolchain."""

import os
from collections.abc import Iterator
from functools import cache, partial
from typing import IO, Annotated

from anyio import CapacityLimiter, from_thread, to_thread
from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from tffarm.errors import InvalidInputError, NotFoundError
from tffarm.farm.instance import Farm
from tffarm.model.names import TOOLCHAIN_PATTERN
from tffarm.results import Scope
from tffarm_api.access import authorise, token_or_password
from tffarm_api.dependencies import FarmDep
from tffarm_api.team_cache import DIGEST_PATTERN, Entry, Section, TeamCache

_ENTRY = "/{toolchain}/{section}/{digest}"
_BYTES = "application/octet-stream"
_CHUNK_BYTES = 1 << 20
# One Bazel opens a hundred connections. In the shared thread pool, its uploads would stall every other route.
_UPLOADS = CapacityLimiter(16)

router = APIRouter(prefix="/v1/bazel-cache", tags=["bazel"])


async def _entry(
    toolchain: Annotated[str, Path(pattern=TOOLCHAIN_PATTERN)],
    section: Section,
    digest: Annotated[str, Path(pattern=DIGEST_PATTERN)],
) -> Entry:
    return Entry(toolchain, section, digest)


_EntryDep = Annotated[Entry, Depends(_entry)]


@router.get(_ENTRY, response_class=Response, responses={200: {"content": {_BYTES: {}}}})
@router.head(_ENTRY, include_in_schema=False)
def get_cache_entry(request: Request, farm: FarmDep, entry: _EntryDep) -> Response:
    """Return an action's result (`ac`) or a file (`cas`). A miss is 404."""
    authorise(farm, token_or_password(request), Scope.READ)
    file = _cache(farm).open(entry)
    if not file:
        raise NotFoundError("The cache has no such entry.")
    headers = {"Content-Length": str(os.fstat(file.fileno()).st_size), "X-Content-Type-Options": "nosniff"}
    if request.method == "HEAD":
        file.close()
        return Response(headers=headers, media_type=_BYTES)
    return StreamingResponse(_chunks(file), headers=headers, media_type=_BYTES)


@router.put(_ENTRY, response_class=Response)
async def put_cache_entry(request: Request, farm: FarmDep, entry: _EntryDep) -> Response:
    """Store an action's result (`ac`) or a file (`cas`). A file's SHA-256 must equal the digest in the URL."""
    await run_in_threadpool(authorise, farm, token_or_password(request), Scope.BUILD)
    store, body = _cache(farm), request.stream()

    async def read() -> bytes:
        return await anext(body, b"")

    try:
        await to_thread.run_sync(store.put, entry, iter(partial(from_thread.run, read), b""), limiter=_UPLOADS)
    except ClientDisconnect as error:
        raise InvalidInputError("The upload was cut short.") from error
    return Response()


def _cache(farm: Farm) -> TeamCache:
    return _open_cache(farm.settings.data_dir, farm.settings.bazel.max_team_cache_size)


_open_cache = cache(TeamCache)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")

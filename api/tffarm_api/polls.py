"""Waiting for a build and streaming its log. Both poll the database, since the worker may be on another machine."""

import asyncio
import time
from collections.abc import AsyncIterator

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from tffarm.farm.db.database import Database
from tffarm.farm.db.records import get_build, get_state, read_log
from tffarm.results import Build


async def wait_for_end(request: Request, database: Database, build_id: str, seconds: float) -> Build:
    """Return the build once it has ended, or as it is after `seconds` or when the client disconnects."""
    build = await run_in_threadpool(get_build, database, build_id)
    if build.state.has_ended or not seconds:
        return build
    started = time.monotonic()
    while time.monotonic() - started < seconds and not await request.is_disconnected():
        await _pause(started)
        if (await run_in_threadpool(get_state, database, build_id)).has_ended:
            break
    return await run_in_threadpool(get_build, database, build_id)


async def stream_log(database: Database, build_id: str, *, follow: bool) -> AsyncIterator[str]:
    started, position = time.monotonic(), 0
    while True:
        part = await run_in_threadpool(read_log, database, build_id, position)
        position = part.position
        yield part.text
        if part.is_complete or not (part.text or follow):
            return
        if not part.text:
            await _pause(started)


async def _pause(started: float) -> None:
    """Sleep for a fiftieth of the wait so far, so that short builds return promptly and long ones poll rarely."""
    await asyncio.sleep(min(max((time.monotonic() - started) / 50, 0.02), 0.25))

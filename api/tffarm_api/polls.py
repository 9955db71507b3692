"""Waiting for a build and streaming its log. Both poll the database, since the worker may be on another machine."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from tffarm.farm.db.database import Database
from tffarm.farm.db.records import Progress, get_build, read_log, read_progress
from tffarm.results import Build

# The pause between polls, by the seconds that a build has been running or waiting. Short builds return promptly.
_PAUSES = {2: 0.015, 10: 0.06}
_LONGEST_PAUSE = 0.25


class Poller:
    """Asks the database about all awaited builds in one query, so that a waiting client costs next to nothing."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._batches: dict[float, tuple[set[str], asyncio.Task[dict[str, Progress]]]] = {}

    async def wait(self, build_id: str, log_position: int | None = None) -> None:
        """Return once the build has ended, or its log has grown beyond `log_position`."""
        pause = min(_PAUSES.values())
        while True:
            if pause not in self._batches:
                self._batches[pause] = set(), asyncio.create_task(self._read_batch(pause))
            ids, reading = self._batches[pause]
            ids.add(build_id)
            progress = (await asyncio.shield(reading))[build_id]
            if progress.has_ended or (log_position is not None and progress.log_position > log_position):
                return
            age = (datetime.now(UTC) - progress.since).total_seconds()
            pause = next((pause for limit, pause in _PAUSES.items() if age < limit), _LONGEST_PAUSE)

    async def _read_batch(self, pause: float) -> dict[str, Progress]:
        await asyncio.sleep(pause)
        ids, _ = self._batches.pop(pause)
        return await run_in_threadpool(read_progress, self.database, list(ids))


async def wait_for_end(request: Request, build_id: str, seconds: float | None) -> Build:
    """Return the build once it has ended, or as it is after `seconds` or when the client disconnects."""
    poller: Poller = request.app.state.poller
    build = await run_in_threadpool(get_build, poller.database, build_id)
    if build.state.has_ended or seconds == 0:
        return build
    end, disconnection = asyncio.create_task(poller.wait(build_id)), asyncio.create_task(_disconnection(request))
    try:
        await asyncio.wait([end, disconnection], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if end.done():
            end.result()
    finally:
        end.cancel()
        disconnection.cancel()
    return await run_in_threadpool(get_build, poller.database, build_id)


async def stream_log(request: Request, build_id: str, *, follow: bool) -> AsyncIterator[str]:
    poller: Poller = request.app.state.poller
    position = 0
    while True:
        part = await run_in_threadpool(read_log, poller.database, build_id, position)
        position = part.position
        yield part.text
        if part.is_complete or not (part.text or follow):
            return
        if not part.text:
            await poller.wait(build_id, position)


async def _disconnection(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass

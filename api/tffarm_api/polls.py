"""Waiting for a build and streaming its log. Both poll the database, since the worker may be on another machine."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from tffarm.farm.db.database import Database
from tffarm.farm.db.records import Progress, get_build, read_log, read_progress
from tffarm.results import Build

# The pause between polls, by the seconds that a build has been running or waiting. Short builds return promptly.
_PAUSES = {2: 0.015, 10: 0.06, 30: 0.25}
_LONGEST_PAUSE = 0.5


@dataclass(frozen=True)
class _Waiter:
    build_id: str
    log_position: int | None
    news: asyncio.Future[None]

    def has_news_in(self, progress: Progress) -> bool:
        return progress.has_ended or (self.log_position is not None and progress.log_position > self.log_position)


class Poller:
    """Asks the database about all awaited builds in one query, so that a waiting client costs next to nothing."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._by_pause: dict[float, list[_Waiter]] = {}
        self._polls: set[asyncio.Task[None]] = set()

    async def wait(self, build_id: str, log_position: int | None = None) -> None:
        """Return once the build has ended, or its log has grown beyond `log_position`."""
        waiter = _Waiter(build_id, log_position, asyncio.get_running_loop().create_future())
        self._schedule(waiter, min(_PAUSES.values()))
        await waiter.news

    def _schedule(self, waiter: _Waiter, pause: float) -> None:
        if pause not in self._by_pause:
            poll = asyncio.create_task(self._poll_after(pause))
            self._polls.add(poll)
            poll.add_done_callback(self._polls.remove)
        self._by_pause.setdefault(pause, []).append(waiter)

    async def _poll_after(self, pause: float) -> None:
        await asyncio.sleep(pause)
        waiters = self._by_pause.pop(pause)
        try:
            found = await run_in_threadpool(read_progress, self.database, list({one.build_id for one in waiters}))
        except Exception as error:
            for waiter in filter(_is_waiting, waiters):
                waiter.news.set_exception(error)
            return
        now = datetime.now(UTC)
        for waiter in filter(_is_waiting, waiters):
            progress = found.get(waiter.build_id)
            if progress is None or waiter.has_news_in(progress):
                waiter.news.set_result(None)
            else:
                age = (now - progress.since).total_seconds()
                self._schedule(waiter, next((one for limit, one in _PAUSES.items() if age < limit), _LONGEST_PAUSE))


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


def _is_waiting(waiter: _Waiter) -> bool:
    return not waiter.news.cancelled()


async def _disconnection(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass

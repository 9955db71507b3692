"""The chores that any service does for the whole farm. Several may do them at once."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread

from tffarm.errors import UnavailableError
from tffarm.farm.db import attempts, ledger, records
from tffarm.farm.db.database import DATABASE_ERRORS, cause_of
from tffarm.farm.instance import Farm
from tffarm.farm.storage.eviction import collect
from tffarm.results import Collection

_SECONDS_BETWEEN_SIZE_CHECKS = 5
_SECONDS_BETWEEN_SWEEPS = 600
_PAUSE_PER_SECOND_OF_EVICTING = 20

logger = logging.getLogger(__name__)


@contextmanager
def keeping_house(farm: Farm) -> Iterator[None]:
    keeper, stop = _Housekeeper(farm), Event()
    repeat(keeper.reclaim, min(1, farm.settings.lease_seconds / 4), stop)
    repeat(keeper.tidy_store, _SECONDS_BETWEEN_SIZE_CHECKS, stop)
    try:
        yield
    finally:
        stop.set()


def repeat(chore: Callable[[], object], seconds: float, stop: Event) -> Thread:
    """Do it after each pause of that length, whatever became of it the time before."""

    def run() -> None:
        was_failing = False
        while not stop.wait(seconds):
            try:
                chore()
                was_failing = False
            except Exception as error:
                if not was_failing:
                    is_outage = isinstance(error, (*DATABASE_ERRORS, UnavailableError, OSError))
                    logger.warning("Cannot %s: %s", thread.name, cause_of(error), exc_info=not is_outage)
                was_failing = True

    thread = Thread(target=run, name=chore.__name__.strip("_").replace("_", " "), daemon=True)
    thread.start()
    return thread


def collect_now(farm: Farm, max_size: int | None, *, dry_run: bool) -> Collection:
    """An operator's `gc`. With no size, it keeps to the farm's own limit and makes room on a disk that is short."""
    room = 0
    if max_size is None:
        max_size, room = farm.settings.max_storage_size, _shortage(farm, ledger.stored_bytes(farm.database))
        if (disk := farm.blobs.backend.disk()) and disk.is_full and farm.settings.min_free_size != 0:
            room = max(room, 2 * disk.margin - disk.free)
    return collect(farm.database, farm.blobs, max_size, room=room, reserve=farm.reserve, dry_run=dry_run)


def _shortage(farm: Farm, stored: int) -> int:
    """The bytes that the store should give up, so that its disk has TFFARM_MIN_FREE_SIZE free."""
    disk = farm.blobs.backend.disk()
    return disk.excess(stored, farm.settings.min_free_size) if disk else 0


class _Housekeeper:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._settings = farm.settings
        self._reclaim_at = self._sweep_at = self._make_room_at = time.monotonic()
        self._most_stored = 0

    def reclaim(self) -> None:
        try:
            abandoned = attempts.abandoned(self._farm.database)
        except DATABASE_ERRORS:
            # No worker could renew a lease either. They get time for that once the database is back.
            self._reclaim_at = time.monotonic() + self._settings.lease_seconds
            raise
        if time.monotonic() >= self._reclaim_at:
            for build_id in abandoned:
                attempts.reclaim(self._farm.database, build_id, self._settings.max_attempts)

    def tidy_store(self) -> None:
        farm, limit, started = self._farm, self._settings.max_storage_size, time.monotonic()
        farm.reserve.balance()
        stored = ledger.stored_bytes(farm.database)
        # A program that goes on filling the disk takes whatever is freed, so half of the store is the most it gets.
        self._most_stored = max(self._most_stored, stored)
        room = min(_shortage(farm, stored), stored - self._most_stored // 2) if started >= self._make_room_at else 0
        is_due = started >= self._sweep_at
        if is_due or room > 0 or (limit is not None and stored > limit):
            spare = timedelta(seconds=self._settings.min_keep_seconds)
            collect(farm.database, farm.blobs, limit, room=room, spare=spare, reserve=farm.reserve)
        if room > 0:
            # Where the room cannot be had, finding that out takes a look at every build.
            self._make_room_at = started + (time.monotonic() - started) * _PAUSE_PER_SECOND_OF_EVICTING
        if is_due:
            farm.blobs.backend.sweep()
            records.forget_logs(farm.database, timedelta(days=self._settings.log_days))
            self._sweep_at = time.monotonic() + _SECONDS_BETWEEN_SWEEPS

"""The chores that any service does for the whole farm. Several may do them at once."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread

from tffarm.builds import attempts, ledger, records
from tffarm.builds.database import DATABASE_ERRORS, cause_of
from tffarm.errors import UnavailableError
from tffarm.farm import Farm
from tffarm.storage.eviction import collect

_SECONDS_BETWEEN_SIZE_CHECKS = 5
_SECONDS_BETWEEN_SWEEPS = 600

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


class _Housekeeper:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._settings = farm.settings
        self._reclaim_at = self._sweep_at = time.monotonic()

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
        database, limit = self._farm.database, self._settings.max_storage_size
        is_due = time.monotonic() >= self._sweep_at
        if is_due or self._is_over(limit):
            collect(database, self._farm.blobs, limit, spare=timedelta(seconds=self._settings.min_keep_seconds))
        if is_due:
            self._farm.blobs.backend.sweep()
            records.forget_logs(database, timedelta(days=self._settings.log_days))
            self._sweep_at = time.monotonic() + _SECONDS_BETWEEN_SWEEPS

    def _is_over(self, limit: int | None) -> bool:
        with self._farm.database() as session:
            return limit is not None and ledger.stored_bytes(session) > limit

"""Periodic maintenance of the whole farm: expired leases, eviction and old logs. Every service runs it at once."""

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
_PAUSE_PER_SECOND_OF_EVICTION = 20

logger = logging.getLogger(__name__)


@contextmanager
def background_maintenance(farm: Farm) -> Iterator[None]:
    """Run the periodic maintenance on background threads until the block ends."""
    maintenance, stop = _Maintenance(farm), Event()
    repeat(maintenance.requeue_abandoned_builds, min(1, farm.settings.lease_seconds / 4), stop)
    repeat(maintenance.trim_the_store, _SECONDS_BETWEEN_SIZE_CHECKS, stop)
    try:
        yield
    finally:
        stop.set()


def repeat(action: Callable[[], object], seconds: float, stop: Event) -> Thread:
    """Call `action` every `seconds` on a new thread, until `stop` is set.

    Only the first of several failures in a row is logged, as "Cannot <the action's name>".
    """

    def run() -> None:
        was_failing = False
        while not stop.wait(seconds):
            try:
                action()
                was_failing = False
            except Exception as error:
                if not was_failing:
                    is_outage = isinstance(error, (*DATABASE_ERRORS, UnavailableError, OSError))
                    logger.warning("Cannot %s: %s", thread.name, cause_of(error), exc_info=not is_outage)
                was_failing = True

    thread = Thread(target=run, name=action.__name__.strip("_").replace("_", " "), daemon=True)
    thread.start()
    return thread


def collect_now(farm: Farm, max_size: int | None, *, dry_run: bool) -> Collection:
    """Run `tffarm gc`. Without `max_size`, apply TFFARM_MAX_STORAGE_SIZE and free space on a nearly full disk."""
    room = 0
    if max_size is None:
        max_size, room = farm.settings.max_storage_size, _shortage(farm, ledger.stored_bytes(farm.database))
        disk = farm.blobs.backend.disk()
        if disk and disk.is_full and farm.settings.min_free_size != 0:
            room = max(room, 2 * disk.margin - disk.free)
    return collect(farm.database, farm.blobs, max_size, room=room, reserve=farm.reserve, dry_run=dry_run)


def _shortage(farm: Farm, stored: int) -> int:
    """Return the number of bytes to evict so that the store's disk has TFFARM_MIN_FREE_SIZE free."""
    disk = farm.blobs.backend.disk()
    return disk.excess(stored, farm.settings.min_free_size) if disk else 0


class _Maintenance:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._settings = farm.settings
        self._reclaim_at = self._sweep_at = self._make_room_at = time.monotonic()
        self._most_stored = 0

    def requeue_abandoned_builds(self) -> None:
        try:
            abandoned = attempts.abandoned(self._farm.database)
        except DATABASE_ERRORS:
            # Workers cannot renew their leases during an outage, so they get one lease period after it to do so.
            self._reclaim_at = time.monotonic() + self._settings.lease_seconds
            raise
        if time.monotonic() >= self._reclaim_at:
            for build_id in abandoned:
                attempts.reclaim(self._farm.database, build_id, self._settings.max_attempts)

    def trim_the_store(self) -> None:
        farm, limit, started = self._farm, self._settings.max_storage_size, time.monotonic()
        farm.reserve.balance()
        stored = ledger.stored_bytes(farm.database)
        # Another program that keeps filling the disk would use all that is freed, so keep half of the peak size.
        self._most_stored = max(self._most_stored, stored)
        room = min(_shortage(farm, stored), stored - self._most_stored // 2) if started >= self._make_room_at else 0
        is_due = started >= self._sweep_at
        if is_due or room > 0 or (limit is not None and stored > limit):
            spare = timedelta(seconds=self._settings.min_keep_seconds)
            collect(farm.database, farm.blobs, limit, room=room, spare=spare, reserve=farm.reserve)
        if room > 0:
            # An eviction that cannot free enough space reads every build first, so limit how often it is tried.
            self._make_room_at = started + (time.monotonic() - started) * _PAUSE_PER_SECOND_OF_EVICTION
        if is_due:
            farm.blobs.backend.sweep()
            records.forget_logs(farm.database, timedelta(days=self._settings.log_days))
            self._sweep_at = time.monotonic() + _SECONDS_BETWEEN_SWEEPS

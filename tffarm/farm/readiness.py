"""The readiness check: whether the database, the store and the broker answer, and whether a disk is full."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from tffarm.disk.space import Disk
from tffarm.errors import UnavailableError
from tffarm.farm.db.database import DATABASE_ERRORS, sqlite_folder
from tffarm.farm.db.workers import served_queues
from tffarm.farm.instance import Farm
from tffarm.farm.queue import broker_fault
from tffarm.results import Readiness


def check_readiness(farm: Farm) -> Readiness:
    workers = _count_workers(farm)
    return Readiness(
        database=workers is not None,
        storage=_store_answers(farm),
        broker=broker_fault(farm.celery) is None,
        workers=workers or 0,
        full=list(_full_disks(farm)),
    )


def _count_workers(farm: Farm) -> int | None:
    """Return the number of workers that take builds, or None if the database does not answer."""
    try:
        return sum(1 for queues in served_queues(farm.database) if queues)
    except DATABASE_ERRORS:
        return None


def _store_answers(farm: Farm) -> bool:
    try:
        farm.blobs.backend.ping()
    except UnavailableError:
        return False
    return True


def _full_disks(farm: Farm) -> Iterator[Literal["database", "storage"]]:
    """Yield the parts whose disk is full. The free space of PostgreSQL or of an S3 bucket cannot be measured."""
    with suppress(OSError):
        folder = sqlite_folder(farm.database)
        if folder and Disk.of(folder).is_full:
            yield "database"
    with suppress(UnavailableError):
        disk = farm.blobs.backend.disk()
        if disk and disk.is_full:
            yield "storage"

"""Whether the farm's parts answer, and have room."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from tffarm.disk.space import Disk
from tffarm.errors import UnavailableError
from tffarm.farm.db.database import DATABASE_ERRORS
from tffarm.farm.db.workers import live_workers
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
    try:
        with farm.database() as session:
            return sum(1 for worker in live_workers(session) if worker.queues)
    except DATABASE_ERRORS:
        return None


def _store_answers(farm: Farm) -> bool:
    try:
        farm.blobs.backend.ping()
    except UnavailableError:
        return False
    return True


def _full_disks(farm: Farm) -> Iterator[Literal["database", "storage"]]:
    """PostgreSQL's disk and a bucket cannot be seen from here."""
    with suppress(OSError):
        if farm.database.kw["bind"].name == "sqlite" and Disk.of(farm.reserve.folder).is_full:
            yield "database"
    with suppress(UnavailableError):
        if (disk := farm.blobs.backend.disk()) and disk.is_full:
            yield "storage"

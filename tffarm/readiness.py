"""Whether the farm's parts answer."""

from tffarm.builds.database import DATABASE_ERRORS
from tffarm.builds.workers import live_workers
from tffarm.errors import UnavailableError
from tffarm.farm import Farm
from tffarm.queue import broker_fault
from tffarm.reports import Readiness


def check_readiness(farm: Farm) -> Readiness:
    workers = _count_workers(farm)
    return Readiness(
        database=workers is not None,
        storage=_store_answers(farm),
        broker=broker_fault(farm.celery) is None,
        workers=workers or 0,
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

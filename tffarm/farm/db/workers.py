"""The registry of workers: which are alive, and what each can build."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session

from tffarm.farm.db.database import Database, shared_time
from tffarm.farm.db.models import BuildRow, WorkerRow, now
from tffarm.results import State
from tffarm.targets.cuda import CudaImage

_FORGOTTEN_AFTER = timedelta(days=30)


@dataclass(frozen=True, kw_only=True)
class Registration:
    name: str
    sandbox: str
    queues: Sequence[str]
    cuda_images: Mapping[str, CudaImage]


def announce(database: Database, registration: Registration, lease: timedelta) -> None:
    """Record that a worker is alive for another `lease`."""
    with database.begin() as session:
        session.merge(
            WorkerRow(
                name=registration.name,
                sandbox=registration.sandbox,
                queues=list(registration.queues),
                cuda_images={version: image.model_dump() for version, image in registration.cuda_images.items()},
                alive_until=shared_time(session) + lease,
            )
        )


def withdraw(database: Database, name: str) -> None:
    """Record that a worker has ended, and expire the leases of its builds so that they are queued again at once."""
    held = update(BuildRow).where(BuildRow.worker == name, BuildRow.state == State.RUNNING)
    with database.begin() as session:
        moment = shared_time(session)
        session.execute(held.values(lease_expires_at=moment))
        session.execute(update(WorkerRow).where(WorkerRow.name == name).values(alive_until=moment))
        session.execute(delete(WorkerRow).where(WorkerRow.alive_until < now() - _FORGOTTEN_AFTER))


def live_workers(session: Session) -> Sequence[WorkerRow]:
    alive = select(WorkerRow).where(WorkerRow.alive_until > shared_time(session))
    return session.scalars(alive.order_by(WorkerRow.name)).all()


def served_queues(database: Database) -> list[list[str]]:
    """Return, for each live worker, the queues that it serves. A draining worker serves none."""
    with database() as session:
        return [worker.queues for worker in live_workers(session)]


def gone_among(database: Database, names: Collection[str]) -> list[str]:
    """Return the names that belong to this farm's workers which have stopped answering and hold no build."""
    is_busy = exists().where(BuildRow.worker == WorkerRow.name, BuildRow.state == State.RUNNING)
    with database() as session:
        silent = select(WorkerRow.name).where(WorkerRow.name.in_(names), WorkerRow.alive_until <= shared_time(session))
        return list(session.scalars(silent.where(~is_busy)))


def cuda_images(database: Database) -> dict[str, CudaImage]:
    """Return the CUDA images of the live workers, by CUDA version.

    While no worker is alive, return those of the last one seen, so that cache keys do not change during a restart.
    """
    with database() as session:
        last_seen = select(WorkerRow).order_by(WorkerRow.alive_until.desc()).limit(1)
        workers = live_workers(session) or session.scalars(last_seen).all()
        return {v: CudaImage.model_validate(image) for worker in workers for v, image in worker.cuda_images.items()}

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
# This ends the name of the sandbox. The queues cannot tell, since a worker that is draining lists none.
_WITH_GPU = "+gpu"


@dataclass(frozen=True, kw_only=True)
class Registration:
    name: str
    sandbox: str
    queues: Sequence[str]
    cuda_images: Mapping[str, CudaImage]
    has_gpu: bool = False


def announce(database: Database, registration: Registration, lease: timedelta) -> None:
    """Record that a worker is alive for another `lease`."""
    with database.begin() as session:
        session.merge(
            WorkerRow(
                name=registration.name,
                sandbox=registration.sandbox + (_WITH_GPU if registration.has_gpu else ""),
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
    """Return the CUDA images of the live workers, by CUDA version."""
    with database() as session:
        return {version: image for worker in _planned_for(session) for version, image in _images(worker).items()}


def has_docker(database: Database) -> bool:
    """Return whether a worker has the Docker sandbox. Before the first has started, any may."""
    with database() as session:
        sandboxes = {worker.sandbox.removesuffix(_WITH_GPU) for worker in _planned_for(session)}
        return "docker" in sandboxes or not sandboxes


def has_gpu(database: Database, image: str | None) -> bool:
    """Return whether a live worker has a GPU, and with it the operator's image of this id, if one is named."""
    with database() as session:
        with_gpu = [worker for worker in _planned_for(session) if worker.sandbox.endswith(_WITH_GPU)]
        return any(image is None or image in (one.id for one in _images(worker).values()) for worker in with_gpu)


def _planned_for(session: Session) -> Sequence[WorkerRow]:
    """Return the live workers, or else the last one seen, so that cache keys do not change during a restart."""
    last_seen = select(WorkerRow).order_by(WorkerRow.alive_until.desc()).limit(1)
    return live_workers(session) or session.scalars(last_seen).all()


def _images(worker: WorkerRow) -> dict[str, CudaImage]:
    return {version: CudaImage.model_validate(image) for version, image in worker.cuda_images.items()}

"""Which workers are alive, and what they can build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from tffarm.builds.database import Database
from tffarm.builds.models import WorkerRow, now
from tffarm.targets.cuda import CudaImage

_FORGOTTEN_AFTER = timedelta(days=30)


@dataclass(frozen=True, kw_only=True)
class Offer:
    name: str
    sandbox: str
    queues: Sequence[str]
    cuda_images: Mapping[str, CudaImage]


def announce(database: Database, offer: Offer, lease: timedelta) -> None:
    with database.begin() as session:
        session.merge(
            WorkerRow(
                name=offer.name,
                sandbox=offer.sandbox,
                queues=list(offer.queues),
                cuda_images={version: image.model_dump() for version, image in offer.cuda_images.items()},
                alive_until=now() + lease,
            )
        )


def withdraw(database: Database, name: str) -> None:
    with database.begin() as session:
        session.execute(update(WorkerRow).where(WorkerRow.name == name).values(alive_until=now()))
        session.execute(delete(WorkerRow).where(WorkerRow.alive_until < now() - _FORGOTTEN_AFTER))


def live_workers(session: Session) -> Sequence[WorkerRow]:
    return session.scalars(select(WorkerRow).where(WorkerRow.alive_until > now()).order_by(WorkerRow.name)).all()


def cuda_images(database: Database) -> dict[str, CudaImage]:
    """Those of the live workers. While none is alive the last one's stand, so that cache keys outlast a restart."""
    with database() as session:
        last_seen = select(WorkerRow).order_by(WorkerRow.alive_until.desc()).limit(1)
        workers = live_workers(session) or session.scalars(last_seen).all()
        return {v: CudaImage.model_validate(image) for worker in workers for v, image in worker.cuda_images.items()}

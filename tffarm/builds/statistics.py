"""The farm in figures, for metrics and the status page."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tffarm.builds.database import Database
from tffarm.builds.models import ArtifactRow, BuildRow, SubmissionRow, now
from tffarm.builds.workers import live_workers
from tffarm.results import State

RECENT = timedelta(hours=24)


@dataclass(frozen=True, kw_only=True)
class QueueLength:
    name: str
    queued: int
    running: int
    workers: int
    """How many live workers serve it."""


@dataclass(frozen=True, kw_only=True)
class LiveWorker:
    name: str
    sandbox: str
    queues: list[str]
    running: int


@dataclass(frozen=True, kw_only=True)
class FarmStatistics:
    queues: list[QueueLength]
    """Each that has a build or a live worker."""
    workers: list[LiveWorker]
    requests: int
    """In the last 24 hours."""
    hits: int
    """Those of `requests` that started no work."""
    stored_bytes: int

    @property
    def hit_rate(self) -> float | None:
        return self.hits / self.requests if self.requests else None


def farm_statistics(database: Database) -> FarmStatistics:
    with database() as session:
        running = select(BuildRow.worker, func.count()).where(BuildRow.state == State.RUNNING).group_by(BuildRow.worker)
        busy = {name: count for name, count in session.execute(running)}
        workers = [
            LiveWorker(name=row.name, sandbox=row.sandbox, queues=row.queues, running=busy.get(row.name, 0))
            for row in live_workers(session)
        ]
        requests, hits = session.execute(
            select(func.count(), func.count().filter(SubmissionRow.cached)).where(
                SubmissionRow.created_at > now() - RECENT
            )
        ).one()
        blobs = select(ArtifactRow.sha256, ArtifactRow.size).distinct().subquery()
        return FarmStatistics(
            queues=_queues(session, workers),
            workers=workers,
            requests=requests,
            hits=hits,
            stored_bytes=int(session.scalar(select(func.sum(blobs.c.size))) or 0),
        )


def _queues(session: Session, workers: list[LiveWorker]) -> list[QueueLength]:
    unfinished = (
        select(BuildRow.queue, BuildRow.state, func.count())
        .where(BuildRow.state.in_([State.QUEUED, State.RUNNING]))
        .group_by(BuildRow.queue, BuildRow.state)
    )
    counts = {(queue, state): count for queue, state, count in session.execute(unfinished)}
    served = [queue for worker in workers for queue in worker.queues]
    return [
        QueueLength(
            name=name,
            queued=counts.get((name, State.QUEUED), 0),
            running=counts.get((name, State.RUNNING), 0),
            workers=served.count(name),
        )
        for name in sorted({queue for queue, _ in counts} | set(served))
    ]

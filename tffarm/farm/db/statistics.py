"""The farm in figures, for metrics and the status page."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tffarm.farm.db import ledger
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import BuildRow, SubmissionRow, now
from tffarm.farm.db.workers import live_workers
from tffarm.results import State

RECENT = timedelta(hours=24)


@dataclass(frozen=True, kw_only=True)
class QueueLength:
    name: str
    queued: int
    running: int
    workers: int
    """How many live workers serve it."""
    waiting_since: datetime | None = None
    """When its oldest queued build was asked for."""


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


@dataclass(frozen=True, kw_only=True)
class Durations:
    """Of all the builds of one kind that ever ended in one state."""

    kind: str
    state: str
    count: int
    timed: int
    """A build that was cancelled, or that the farm gave up, has no time."""
    seconds: float
    within: list[int]
    """How many took no longer than each bound."""


def farm_statistics(database: Database) -> FarmStatistics:
    with database() as session:
        running = select(BuildRow.worker, func.count()).where(BuildRow.state == State.RUNNING).group_by(BuildRow.worker)
        busy = dict(session.execute(running).all())
        workers = [
            LiveWorker(name=row.name, sandbox=row.sandbox, queues=row.queues, running=busy.get(row.name, 0))
            for row in live_workers(session)
        ]
        requests, hits = session.execute(
            select(func.count(), func.count().filter(SubmissionRow.cached)).where(
                SubmissionRow.created_at > now() - RECENT
            )
        ).one()
        return FarmStatistics(
            queues=_queues(session, workers),
            workers=workers,
            requests=requests,
            hits=hits,
            stored_bytes=ledger.stored_bytes(session),
        )


def build_durations(database: Database, bounds: Sequence[float]) -> list[Durations]:
    within = (func.count().filter(BuildRow.seconds <= bound) for bound in bounds)
    totals = (func.count(), func.count(BuildRow.seconds), func.sum(BuildRow.seconds))
    query = select(BuildRow.state, BuildRow.kind, *totals, *within).group_by(BuildRow.state, BuildRow.kind)
    with database() as session:
        return [
            Durations(kind=kind, state=state, count=count, timed=timed, seconds=seconds or 0, within=counts)
            for state, kind, count, timed, seconds, *counts in session.execute(query)
            if State(state).has_ended
        ]


def _queues(session: Session, workers: list[LiveWorker]) -> list[QueueLength]:
    unfinished = (
        select(BuildRow.queue, BuildRow.state, func.count(), func.min(BuildRow.created_at))
        .where(BuildRow.state.in_([State.QUEUED, State.RUNNING]))
        .group_by(BuildRow.queue, BuildRow.state)
    )
    rows = session.execute(unfinished).all()
    counts = {(queue, state): count for queue, state, count, _ in rows}
    oldest = {queue: since for queue, state, _, since in rows if state == State.QUEUED}
    served = [queue for worker in workers for queue in worker.queues]
    return [
        QueueLength(
            name=name,
            queued=counts.get((name, State.QUEUED), 0),
            running=counts.get((name, State.RUNNING), 0),
            workers=served.count(name),
            waiting_since=oldest.get(name),
        )
        for name in sorted({queue for queue, _ in counts} | set(served))
    ]

"""Counts and durations of builds, for the metrics and the pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from tffarm.farm.db import ledger
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import IS_AGAINST_UPLOAD, LIVE, BuildRow, SubmissionRow, now
from tffarm.farm.db.workers import live_workers
from tffarm.results import State

RECENT = timedelta(hours=24)


@dataclass(frozen=True, kw_only=True)
class QueueLength:
    name: str
    queued: int
    running: int
    workers: int
    """The number of live workers that serve the queue."""
    waiting_since: datetime | None = None
    """When the oldest queued build was submitted."""


@dataclass(frozen=True, kw_only=True)
class LiveWorker:
    name: str
    sandbox: str
    queues: list[str]
    running: int


@dataclass(frozen=True, kw_only=True)
class FarmStatistics:
    queues: list[QueueLength]
    """The queues that have a build or a live worker."""
    workers: list[LiveWorker]
    requests: int
    """The number of submissions in the last 24 hours."""
    hits: int
    """The number of those submissions that started no work."""
    stored_bytes: int

    @property
    def hit_rate(self) -> float | None:
        return self.hits / self.requests if self.requests else None


@dataclass(frozen=True, kw_only=True)
class Durations:
    """A histogram of the durations of all builds of one kind that ended in one state."""

    kind: str
    state: str
    count: int
    timed: int
    """The number of builds with a duration. One that was cancelled, or ran out of attempts, has none."""
    seconds: float
    within: list[int]
    """For each bound, the number of builds that took no longer."""


@dataclass(frozen=True)
class TargetKey:
    tensorflow: str
    platform: str
    cuda: str | None


@dataclass(frozen=True, kw_only=True)
class Repack:
    """A libtensorflow build, with the names of its artifacts."""

    id: str
    state: State
    target: TargetKey
    artifacts: list[str]


def farm_statistics(database: Database) -> FarmStatistics:
    stored_bytes = ledger.stored_bytes(database)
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
            stored_bytes=stored_bytes,
        )


def build_durations(database: Database, bounds: Sequence[float]) -> list[Durations]:
    within = (func.count().filter(BuildRow.seconds <= bound) for bound in bounds)
    totals = (func.count(), func.count(BuildRow.seconds), func.sum(BuildRow.seconds))
    query = select(BuildRow.state, BuildRow.kind, *totals, *within).group_by(BuildRow.state, BuildRow.kind)
    # A stage succeeds with no duration of its own. It is part of the build that made it, and would count that twice.
    query = query.where(or_(BuildRow.state != State.SUCCEEDED, BuildRow.seconds.is_not(None)))
    with database() as session:
        return [
            Durations(kind=kind, state=state, count=count, timed=timed, seconds=seconds or 0, within=counts)
            for state, kind, count, timed, seconds, *counts in session.execute(query)
            if State(state).has_ended
        ]


def cached_op_counts(database: Database) -> dict[TargetKey, int]:
    """Count the op builds in the cache for each target, in the order of their CUDA versions."""
    target = (BuildRow.tensorflow, BuildRow.platform, BuildRow.cuda)
    # A build and its re-checks have one key.
    results = func.count(BuildRow.key.distinct())
    ops = select(*target, results).where(
        LIVE, BuildRow.kind == "op", BuildRow.state == State.SUCCEEDED, ~IS_AGAINST_UPLOAD
    )
    with database() as session:
        rows = session.execute(ops.group_by(*target).order_by(BuildRow.cuda))
        return {TargetKey(tensorflow, platform, cuda): count for tensorflow, platform, cuda, count in rows}


def live_repacks(database: Database) -> list[Repack]:
    """Return the libtensorflow builds that are cached or under way."""
    with database() as session:
        return [
            Repack(
                id=row.id,
                state=State(row.state),
                target=TargetKey(row.tensorflow, row.platform, row.cuda),
                artifacts=[artifact.name for artifact in row.artifacts],
            )
            for row in session.scalars(select(BuildRow).where(LIVE, BuildRow.kind == "libtensorflow"))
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

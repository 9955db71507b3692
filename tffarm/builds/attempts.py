"""A worker's hold on a build: claimed in the database, kept by a lease, and the only way to publish a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session, aliased

from tffarm.builds.database import Database
from tffarm.builds.models import ArtifactRow, BuildRow, LogChunkRow, now
from tffarm.linkcheck.report import Finding, LinkCheck
from tffarm.results import Failure, FailureKind, Provenance, State, Step
from tffarm.storage.blobs import Blob


@dataclass(frozen=True, kw_only=True)
class Report:
    """What an attempt has to tell so far. `log` is only what is new."""

    log: str
    steps: Sequence[Step]
    warnings: Sequence[Finding]
    provenance: Provenance


@dataclass(frozen=True)
class StoredArtifact:
    name: str
    blob: Blob
    link_check: LinkCheck


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """Each method returns False, and changes nothing, once the build is cancelled or has gone to another attempt."""

    database: Database
    build_id: str
    number: int
    plan: dict[str, Any]
    lease: timedelta

    def is_current(self) -> bool:
        with self.database() as session:
            return session.scalar(select(BuildRow.id).where(*self._current())) is not None

    def renew(self, report: Report) -> bool:
        with self.database.begin() as session:
            return self._write(session, report, lease_expires_at=now() + self.lease)

    def succeed(self, report: Report, artifacts: Sequence[StoredArtifact]) -> bool:
        with self.database.begin() as session:
            if not self._write(session, report, **_ended(State.SUCCEEDED)):
                return False
            session.add_all(
                ArtifactRow(
                    build_id=self.build_id,
                    name=artifact.name,
                    position=position,
                    sha256=artifact.blob.sha256,
                    size=artifact.blob.size,
                    link_check=artifact.link_check.model_dump(mode="json"),
                )
                for position, artifact in enumerate(artifacts)
            )
            return True

    def fail(self, report: Report, failure: Failure) -> bool:
        with self.database.begin() as session:
            return self._write(session, report, failure=failure.model_dump(mode="json"), **_ended(State.FAILED))

    def retry(self, report: Report, reason: str, max_attempts: int) -> bool:
        """The farm was at fault, not the request."""
        with self.database.begin() as session:
            return self._write(session, report) and _retry(session, self._current(), reason, max_attempts)

    def hand_back(self, report: Report) -> bool:
        """The worker is leaving. That does not count against the build."""
        with self.database.begin() as session:
            return self._write(session, report, state=State.QUEUED, lease_expires_at=None)

    def _current(self) -> list[ColumnElement[bool]]:
        return [BuildRow.id == self.build_id, BuildRow.attempt == self.number, BuildRow.state == State.RUNNING]

    def _write(self, session: Session, report: Report, **values: object) -> bool:
        written = session.scalar(
            update(BuildRow)
            .where(*self._current())
            .values(
                steps=[step.model_dump(mode="json") for step in report.steps],
                warnings=[warning.model_dump(mode="json") for warning in report.warnings],
                provenance=report.provenance.model_dump(mode="json"),
                **values,
            )
            .returning(BuildRow.id)
        )
        if written and report.log:
            session.add(LogChunkRow(build_id=self.build_id, text=report.log))
        return written is not None


def claim_next(database: Database, queues: Sequence[str], worker: str, lease: timedelta) -> Attempt | None:
    """Take the oldest build of the submitter who was served longest ago, so that nobody waits behind a batch."""
    theirs = aliased(BuildRow)
    waiting = (
        select(BuildRow.submitter, func.min(BuildRow.created_at).label("since"))
        .where(BuildRow.state == State.QUEUED, BuildRow.queue.in_(queues))
        .group_by(BuildRow.submitter)
        .subquery()
    )
    served = select(func.max(theirs.started_at)).where(theirs.submitter == waiting.c.submitter).scalar_subquery()
    turn = select(waiting.c.submitter).order_by(served.asc().nulls_first(), waiting.c.since).limit(1)
    oldest = (
        select(BuildRow.id)
        .where(BuildRow.state == State.QUEUED, BuildRow.queue.in_(queues), BuildRow.submitter == turn.scalar_subquery())
        .order_by(BuildRow.created_at)
        .limit(1)
    )
    while True:
        with database.begin() as session:
            build_id = session.scalar(oldest)
            if build_id is None:
                return None
            claimed = session.execute(
                update(BuildRow)
                .where(BuildRow.id == build_id, BuildRow.state == State.QUEUED)
                .values(
                    state=State.RUNNING,
                    attempt=BuildRow.attempt + 1,
                    worker=worker,
                    started_at=now(),
                    lease_expires_at=now() + lease,
                )
                .returning(BuildRow.attempt, BuildRow.plan)
            ).first()
        if claimed:
            return Attempt(database=database, build_id=build_id, number=claimed.attempt, plan=claimed.plan, lease=lease)


def reclaim_abandoned(database: Database, max_attempts: int) -> None:
    """Queue again the builds whose worker has stopped renewing its lease."""
    expired = [BuildRow.state == State.RUNNING, BuildRow.lease_expires_at < now()]
    with database() as session:
        abandoned = session.scalars(select(BuildRow.id).where(*expired)).all()
    for build_id in abandoned:
        with database.begin() as session:
            _retry(session, [BuildRow.id == build_id, *expired], "The worker stopped answering.", max_attempts)


def has_queued(database: Database, queues: Sequence[str]) -> bool:
    with database() as session:
        waiting = select(BuildRow.id).where(BuildRow.state == State.QUEUED, BuildRow.queue.in_(queues))
        return session.scalar(waiting.limit(1)) is not None


def _retry(session: Session, which: Sequence[ColumnElement[bool]], reason: str, max_attempts: int) -> bool:
    build = session.execute(
        update(BuildRow)
        .where(*which)
        .values(state=State.QUEUED, lease_expires_at=None, failed_attempts=BuildRow.failed_attempts + 1)
        .returning(BuildRow.id, BuildRow.failed_attempts)
    ).first()
    if build is None:
        return False
    outcome = "Trying again."
    if build.failed_attempts >= max_attempts:
        outcome = f"Gave up after {build.failed_attempts} attempts."
        failure = Failure(kind=FailureKind.INFRASTRUCTURE, message=f"{reason} {outcome}").model_dump(mode="json")
        session.execute(update(BuildRow).where(BuildRow.id == build.id).values(failure=failure, **_ended(State.FAILED)))
    session.add(LogChunkRow(build_id=build.id, text=f"{reason} {outcome}\n"))
    return True


def _ended(state: State) -> dict[str, object]:
    return {"state": state, "ended_at": now(), "used_at": now(), "lease_expires_at": None}

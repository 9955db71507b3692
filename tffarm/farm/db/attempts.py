"""Attempts: a worker claims a build, renews its lease while it works, and publishes the result through the claim."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from tffarm.disk.digests import Blob
from tffarm.errors import OtherVersionError
from tffarm.farm.db import ledger
from tffarm.farm.db.database import Database, shared_time
from tffarm.farm.db.models import ArtifactRow, BuildRow, LogChunkRow, now
from tffarm.farm.db.scheduling import is_ready, next_build
from tffarm.linkcheck.report import REVISION as CHECKER_REVISION
from tffarm.linkcheck.report import Finding, LinkCheck
from tffarm.model.plan import Plan
from tffarm.results import Failure, FailureKind, Provenance, State, Step

_LONGEST_PAUSE = timedelta(minutes=10)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Report:
    """An attempt's progress so far. `log` holds only the text that has not been stored yet."""

    log: str
    steps: Sequence[Step]
    warnings: Sequence[Finding]
    provenance: Provenance

    @property
    def columns(self) -> dict[str, object]:
        return {
            "steps": [step.model_dump(mode="json") for step in self.steps],
            "warnings": [warning.model_dump(mode="json") for warning in self.warnings],
            "provenance": self.provenance.model_dump(mode="json"),
        }


@dataclass(frozen=True)
class StoredArtifact:
    name: str
    blob: Blob
    link_check: LinkCheck | None
    """None for an attachment."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One worker's claim on a build.

    Each method returns False, and changes nothing, once the build is cancelled or has gone to another attempt.
    """

    database: Database
    build_id: str
    number: int
    queue: str
    plan: dict[str, Any]
    lease: timedelta
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def is_current(self) -> bool:
        with self.database() as session:
            return session.scalar(select(BuildRow.id).where(*self._current())) is not None

    def renew(self, report: Report) -> bool:
        with self.database.begin() as session:
            return self._write(session, report, lease_expires_at=shared_time(session) + self.lease)

    def succeed(self, report: Report, artifacts: Sequence[StoredArtifact]) -> bool:
        with self.database.begin() as session:
            if not self._write(session, report, seconds=self.seconds, **_ended(State.SUCCEEDED)):
                return False
            build = session.get_one(BuildRow, self.build_id)
            # A farm with a newer link checker may have come to share the build since it was claimed.
            if build.checker > CHECKER_REVISION:
                raise OtherVersionError
            add_outputs(session, build, artifacts)
            return True

    def fail(self, report: Report, failure: Failure) -> bool:
        with self.database.begin() as session:
            values = _ended(State.FAILED) | {"failure": failure.model_dump(mode="json"), "seconds": self.seconds}
            return self._write(session, report, **values)

    def retry(self, report: Report, reason: str, max_attempts: int, pause: timedelta) -> bool:
        """Queue the build again after an infrastructure failure. Each pause is four times the one before."""
        with self.database.begin() as session:
            return self._write(session, report) and _retry(session, self._current(), reason, max_attempts, pause)

    def hand_back(self, report: Report) -> bool:
        """Queue the build again because the worker is stopping. This does not count as a failed attempt."""
        with self.database.begin() as session:
            return self._write(session, report, state=State.QUEUED, lease_expires_at=None)

    def replan(self, report: Report, plan: Plan) -> bool:
        """Queue the build again with another plan of the same key. This does not count as a failed attempt."""
        with self.database.begin() as session:
            values = {"plan": plan.model_dump(mode="json"), "queue": plan.queue}
            return self._write(session, report, state=State.QUEUED, lease_expires_at=None, **values)

    def _current(self) -> list[ColumnElement[bool]]:
        return [BuildRow.id == self.build_id, BuildRow.attempt == self.number, BuildRow.state == State.RUNNING]

    def _write(self, session: Session, report: Report, **values: object) -> bool:
        written = session.scalar(
            update(BuildRow).where(*self._current()).values(**report.columns, **values).returning(BuildRow.id)
        )
        if written and report.log:
            session.add(LogChunkRow(build_id=self.build_id, text=report.log))
        return written is not None


def add_outputs(session: Session, build: BuildRow, outputs: Sequence[StoredArtifact]) -> None:
    """Record the artifacts and the attachments of a build that has succeeded."""
    ledger.add_uses(session, build.id, [output.blob.sha256 for output in outputs])
    build.attachments = [
        {"name": one.name, "sha256": one.blob.sha256, "size": one.blob.size} for one in outputs if not one.link_check
    ] or None
    session.add_all(
        ArtifactRow(
            build_id=build.id,
            name=output.name,
            position=position,
            sha256=output.blob.sha256,
            size=output.blob.size,
            link_check=output.link_check.model_dump(mode="json"),
        )
        for position, output in enumerate(outputs)
        if output.link_check
    )


def claim_next(database: Database, queues: Sequence[str], worker: str, lease: timedelta) -> Attempt | None:
    """Claim the next ready build of these queues, or return None if there is none."""
    while True:
        with database.begin() as session:
            moment = shared_time(session)
            chosen = next_build(session, queues, moment)
            if chosen is None:
                return None
            claimed = session.execute(
                update(BuildRow)
                .where(BuildRow.id == chosen.build_id, *is_ready(queues, moment))
                .values(
                    state=State.RUNNING,
                    attempt=BuildRow.attempt + 1,
                    submitter=chosen.submitter,
                    worker=worker,
                    started_at=moment,
                    lease_expires_at=shared_time(session) + lease,
                )
                .returning(BuildRow.attempt, BuildRow.queue, BuildRow.plan)
            ).first()
        if claimed:
            return Attempt(
                database=database,
                build_id=chosen.build_id,
                number=claimed.attempt,
                queue=claimed.queue,
                plan=claimed.plan,
                lease=lease,
            )


def abandoned(database: Database) -> Sequence[str]:
    """Return the ids of the running builds whose lease has expired."""
    with database() as session:
        return session.scalars(select(BuildRow.id).where(*_expired(session))).all()


def expire_leases(database: Database, worker: str) -> None:
    """End the leases of a worker that is known to be dead, so that its builds need not wait for them."""
    with database.begin() as session:
        running = update(BuildRow).where(BuildRow.state == State.RUNNING, BuildRow.worker == worker)
        session.execute(running.values(lease_expires_at=shared_time(session)))


def reclaim(database: Database, build_id: str, max_attempts: int) -> None:
    """Queue an abandoned build again, unless its lease has been renewed in the meantime."""
    with database.begin() as session:
        which = [BuildRow.id == build_id, *_expired(session)]
        _retry(session, which, "The worker stopped answering.", max_attempts, timedelta(0))


def _expired(session: Session) -> list[ColumnElement[bool]]:
    return [BuildRow.state == State.RUNNING, BuildRow.lease_expires_at <= shared_time(session)]


def _retry(
    session: Session, which: Sequence[ColumnElement[bool]], reason: str, max_attempts: int, pause: timedelta
) -> bool:
    build = session.execute(
        update(BuildRow)
        .where(*which)
        .values(state=State.QUEUED, lease_expires_at=None, failed_attempts=BuildRow.failed_attempts + 1)
        .returning(BuildRow.id, BuildRow.failed_attempts)
    ).first()
    if build is None:
        return False
    if build.failed_attempts >= max_attempts:
        noun = "attempt" if build.failed_attempts == 1 else "attempts"
        outcome = f"Gave up after {build.failed_attempts} {noun}."
        failure = Failure(kind=FailureKind.INFRASTRUCTURE, message=f"{reason} {outcome}")
        values = _ended(State.FAILED) | {"failure": failure.model_dump(mode="json")}
    else:
        pause = min(pause * 4 ** min(build.failed_attempts - 1, 10), _LONGEST_PAUSE)
        outcome = f"Trying again in {pause.total_seconds():g} seconds." if pause else "Trying again."
        values = {"not_before": shared_time(session) + pause}
    session.execute(update(BuildRow).where(BuildRow.id == build.id).values(values))
    session.add(LogChunkRow(build_id=build.id, text=f"{reason} {outcome}\n"))
    logger.warning("%s %s", reason, outcome, extra={"build_id": build.id})
    return True


def _ended(state: State) -> dict[str, object]:
    return {"state": state, "ended_at": now(), "used_at": now(), "lease_expires_at": None}

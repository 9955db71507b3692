"""Asking for a build, and no longer wanting it."""

from dataclasses import dataclass
from uuid import uuid4

from sqlalchemy import exists, select, update
from sqlalchemy.exc import IntegrityError

from tffarm.builds.database import Database
from tffarm.builds.models import LIVE, BuildRow, LogChunkRow, SubmissionRow, now
from tffarm.plan import Plan
from tffarm.results import State


@dataclass(frozen=True)
class Submission:
    build_id: str
    cached: bool


def join(database: Database, plan: Plan, submitter: str) -> Submission | None:
    """Share the live build of this plan, if there is one."""
    with database.begin() as session:
        # The update locks the row, so that the build cannot be cancelled between finding and joining it.
        build_id = session.scalar(
            update(BuildRow).where(BuildRow.key == plan.key, LIVE).values(used_at=now()).returning(BuildRow.id)
        )
        if build_id is None:
            return None
        session.add(SubmissionRow(build_id=build_id, submitter=submitter, cached=True))
    return Submission(build_id, cached=True)


def submit(database: Database, plan: Plan, submitter: str) -> Submission:
    """Queue a build of this plan, whose sources are stored, or share the one that somebody has just queued."""
    build = BuildRow(
        id=uuid4().hex[:16],
        key=plan.key,
        state=State.QUEUED,
        queue=plan.queue,
        submitter=submitter,
        kind=plan.job.kind,
        tensorflow=plan.target.tensorflow,
        platform=plan.target.platform,
        cuda=plan.target.cuda,
        sources=plan.sources,
        target=plan.target.model_dump(mode="json"),
        plan=plan.model_dump(mode="json"),
        warnings=[warning.model_dump(mode="json") for warning in plan.warnings],
    )
    try:
        with database.begin() as session:
            session.add(build)
            session.flush()
            session.add(SubmissionRow(build_id=build.id, submitter=submitter, cached=False))
            return Submission(build.id, cached=False)
    except IntegrityError:
        return join(database, plan, submitter) or submit(database, plan, submitter)


def cancel(database: Database, build_id: str, submitter: str) -> None:
    """Withdraw this submitter's requests. The build stops when nobody else wants it."""
    unfinished = update(BuildRow).where(BuildRow.id == build_id, BuildRow.state.in_([State.QUEUED, State.RUNNING]))
    wanted = (SubmissionRow.build_id == build_id, SubmissionRow.cancelled_at.is_(None))
    with database.begin() as session:
        if not session.scalar(unfinished.values(used_at=now()).returning(BuildRow.id)):
            return
        session.execute(
            update(SubmissionRow).where(*wanted, SubmissionRow.submitter == submitter).values(cancelled_at=now())
        )
        if not session.scalar(select(exists().where(*wanted))):
            session.execute(unfinished.values(state=State.CANCELLED, ended_at=now(), lease_expires_at=None))
            session.add(LogChunkRow(build_id=build_id, text="Cancelled.\n"))

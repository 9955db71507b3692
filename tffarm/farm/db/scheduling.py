"""Fair scheduling: round-robin between submitters, and first come, first served among each submitter's builds."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, func, or_, select
from sqlalchemy.orm import Session, aliased

from tffarm.farm.db.models import BuildRow, SubmissionRow
from tffarm.results import State


@dataclass(frozen=True)
class ScheduledBuild:
    """The build to start next, and the submitter whose share it counts against."""

    build_id: str
    submitter: str


def next_build(session: Session, queues: Sequence[str], moment: datetime) -> ScheduledBuild | None:
    """Return the oldest ready build of the least recently served submitter.

    A build that several submitters share is scheduled as soon as any one of them is next.
    """
    # Written as a subquery, so that both databases start from the few queued builds and not from the submissions.
    queued = select(BuildRow.id).where(*is_ready(queues, moment))
    waiting = (
        select(SubmissionRow.submitter, func.min(SubmissionRow.id).label("first"))
        .where(SubmissionRow.build_id.in_(queued), SubmissionRow.cancelled_at.is_(None))
        .group_by(SubmissionRow.submitter)
        .subquery()
    )
    theirs = aliased(BuildRow)
    served = select(func.max(theirs.started_at)).where(theirs.submitter == waiting.c.submitter).scalar_subquery()
    chosen = session.execute(
        select(SubmissionRow.build_id, SubmissionRow.submitter)
        .join(waiting, waiting.c.first == SubmissionRow.id)
        .order_by(served.asc().nulls_first(), waiting.c.first)
        .limit(1)
    ).first()
    return ScheduledBuild(*chosen) if chosen else None


def is_ready(queues: Sequence[str], moment: datetime) -> list[ColumnElement[bool]]:
    """Return the conditions that a build is queued in one of these queues, and is not in a pause before a retry."""
    return [
        BuildRow.state == State.QUEUED,
        BuildRow.queue.in_(queues),
        or_(BuildRow.not_before.is_(None), BuildRow.not_before <= moment),
    ]

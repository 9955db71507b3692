"""Which build goes next: submitters take turns, and each one's builds go in the order asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, func, or_, select
from sqlalchemy.orm import Session, aliased

from tffarm.farm.db.database import Database, shared_time
from tffarm.farm.db.models import BuildRow, SubmissionRow
from tffarm.results import State


@dataclass(frozen=True)
class Turn:
    build_id: str
    submitter: str


def next_turn(session: Session, queues: Sequence[str], moment: datetime) -> Turn | None:
    """The turn of whoever was served longest ago. A shared build goes with the first turn of any who want it."""
    # Written as a subquery, so that both databases start from the few queued builds and not from the submissions.
    queued = select(BuildRow.id).where(*is_ready(queues, moment))
    wishes = (
        select(SubmissionRow.submitter, func.min(SubmissionRow.id).label("first"))
        .where(SubmissionRow.build_id.in_(queued), SubmissionRow.cancelled_at.is_(None))
        .group_by(SubmissionRow.submitter)
        .subquery()
    )
    theirs = aliased(BuildRow)
    served = select(func.max(theirs.started_at)).where(theirs.submitter == wishes.c.submitter).scalar_subquery()
    wish = session.execute(
        select(SubmissionRow.build_id, SubmissionRow.submitter)
        .join(wishes, wishes.c.first == SubmissionRow.id)
        .order_by(served.asc().nulls_first(), wishes.c.first)
        .limit(1)
    ).first()
    return Turn(*wish) if wish else None


def has_ready(database: Database, queues: Sequence[str]) -> bool:
    with database() as session:
        return session.scalar(select(BuildRow.id).where(*is_ready(queues, shared_time(session))).limit(1)) is not None


def is_ready(queues: Sequence[str], moment: datetime) -> list[ColumnElement[bool]]:
    return [
        BuildRow.state == State.QUEUED,
        BuildRow.queue.in_(queues),
        or_(BuildRow.not_before.is_(None), BuildRow.not_before <= moment),
    ]

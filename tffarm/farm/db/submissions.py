"""Asking for a build, and no longer wanting it."""

import logging
import re
import zlib
from dataclasses import dataclass
from uuid import uuid4

from sqlalchemy import bindparam, exists, func, insert, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from tffarm.errors import AccessError, QuotaError
from tffarm.farm.db import ledger
from tffarm.farm.db.database import DATABASE_ERRORS, Database, is_out_of_room
from tffarm.farm.db.models import LIVE, BuildRow, LogChunkRow, SubmissionRow, now
from tffarm.farm.db.wheel_index import version_to_take
from tffarm.model.plan import Plan
from tffarm.results import State

_DIGEST = re.compile(r'"([0-9a-f]{64})"')
# The statements of a cache hit, made once.
_USE = update(BuildRow).values(used_at=bindparam("now"))
_USE_BY_ID = _USE.where(BuildRow.id == bindparam("build_id"))
_USE_BY_KEY = _USE.where(BuildRow.key == bindparam("plan_key"), LIVE).returning(BuildRow.id)
_SUBMIT = insert(SubmissionRow)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    build_id: str
    cached: bool


def join(database: Database, plan: Plan, submitter: str) -> Submission | None:
    """Share the live build of this plan, if there is one. On a full disk a hit is answered, but leaves no record."""
    try:
        return _join(database, plan, submitter)
    except DATABASE_ERRORS as error:
        if not is_out_of_room(error):
            raise
        with database() as session:
            hit = select(BuildRow.id).where(BuildRow.key == plan.key, LIVE, BuildRow.state == State.SUCCEEDED)
            if build_id := session.scalar(hit):
                return Submission(build_id, cached=True)
        raise


def _join(database: Database, plan: Plan, submitter: str) -> Submission | None:
    with database.begin() as session:
        # The update locks the row, so that the build cannot be cancelled or evicted between finding and joining it.
        build_id = session.connection().scalar(_USE_BY_KEY, {"plan_key": plan.key, "now": now()})
        if build_id is None:
            return None
        session.connection().execute(_SUBMIT, {"build_id": build_id, "submitter": submitter, "cached": True})
    return Submission(build_id, cached=True)


def submit(database: Database, plan: Plan, submitter: str, *, max_queued: int | None = None) -> Submission:
    """Queue a build of this plan, whose sources are stored, or share the one that somebody has just queued."""
    build_id = uuid4().hex[:16]
    build = BuildRow(
        id=build_id,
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
        wheel_version=version_to_take(database, plan),
        warnings=[warning.model_dump(mode="json") for warning in plan.warnings],
    )
    try:
        with database.begin() as session:
            session.add(build)
            session.flush()
            if max_queued is not None:
                _take_turns(session, submitter)
                _refuse_beyond(max_queued, _queued(session, submitter), submitter)
            session.add(SubmissionRow(build_id=build_id, submitter=submitter, cached=False))
            # Any digest in a plan may be an input, such as another build's artifact. Eviction must leave those alone.
            inputs = _DIGEST.findall(plan.model_dump_json())
            ledger.add_uses(session, build_id, [plan.sources] if plan.sources else [], if_stored=inputs)
    except IntegrityError:
        return join(database, plan, submitter) or submit(database, plan, submitter, max_queued=max_queued)
    logger.info("Queued by %s, for %s.", submitter, plan.target, extra={"build_id": build_id})
    return Submission(build_id, cached=False)


def require_room(database: Database, submitter: str, max_queued: int) -> None:
    """A look ahead, which spares storing the sources of a build that `submit` would refuse."""
    with database() as session:
        _refuse_beyond(max_queued, _queued(session, submitter) + 1, submitter)


def cancel(database: Database, build_id: str, submitter: str, *, is_admin: bool = False, force: bool = False) -> None:
    """Withdraw this submitter's requests. The build stops when nobody else wants it.

    An admin withdraws everybody's, with `force` or by cancelling a build that they never asked for.
    """
    unfinished = update(BuildRow).where(BuildRow.id == build_id, BuildRow.state.in_([State.QUEUED, State.RUNNING]))
    wanted = [SubmissionRow.build_id == build_id, SubmissionRow.cancelled_at.is_(None)]
    own = [SubmissionRow.build_id == build_id, SubmissionRow.submitter == submitter]
    with database.begin() as session:
        if not session.scalar(unfinished.values(used_at=now()).returning(BuildRow.id)):
            return
        for_all = force or not session.scalar(select(exists().where(*own)))
        if for_all and not is_admin:
            raise AccessError(f"Only an admin can cancel the requests that others made for build {build_id}.")
        session.execute(update(SubmissionRow).where(*wanted, *([] if for_all else own)).values(cancelled_at=now()))
        if not session.scalar(select(exists().where(*wanted))):
            session.execute(unfinished.values(state=State.CANCELLED, ended_at=now(), lease_expires_at=None))
            session.add(LogChunkRow(build_id=build_id, text="Cancelled.\n"))
            logger.info("Cancelled by %s.", submitter, extra={"build_id": build_id})


def note_use(database: Database, build_id: str) -> None:
    with database.begin() as session:
        session.connection().execute(_USE_BY_ID, {"build_id": build_id, "now": now()})


def _take_turns(session: Session, submitter: str) -> None:
    """Otherwise requests at the same moment would not count each other. SQLite has only one writer anyway."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(zlib.crc32(submitter.encode()))))


def _queued(session: Session, submitter: str) -> int:
    waiting = select(func.count()).where(BuildRow.submitter == submitter, BuildRow.state == State.QUEUED)
    return session.scalar(waiting) or 0


def _refuse_beyond(limit: int, queued: int, submitter: str) -> None:
    if queued > limit:
        raise QuotaError(
            f"{submitter} already has {limit:,} builds queued, which is the limit (TFFARM_MAX_QUEUED_BUILDS). "
            "Wait for some to start, or cancel some."
        )

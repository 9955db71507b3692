"""Submitting a build, sharing one, and cancelling one."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from sqlalchemy import Row, bindparam, exists, func, insert, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from tffarm.errors import AccessError, QuotaError
from tffarm.farm.db import ledger
from tffarm.farm.db.database import DATABASE_ERRORS, Database, is_out_of_room
from tffarm.farm.db.models import LIVE, BuildRow, LogChunkRow, SubmissionRow, now
from tffarm.farm.db.private_builds import owner_in, private_key
from tffarm.farm.db.records import find_shared_build
from tffarm.farm.db.wheel_index import version_to_take
from tffarm.linkcheck.report import Finding
from tffarm.model.plan import Plan
from tffarm.model.request_warnings import with_request, with_request_warnings
from tffarm.results import Build, State

# Making a statement takes longer than running it, so those of a cache hit are made once.
_USE = update(BuildRow).values(used_at=bindparam("now"))
_USE_BY_ID = _USE.where(BuildRow.id == bindparam("build_id"))
# A hit counts for the builds of older checkers too, so that their ids last as long. All lock them in one order.
_HAS_KEY = BuildRow.key.in_([bindparam("plan_key"), bindparam("private_key")])
_OF_KEY = select(BuildRow.id).where(_HAS_KEY, LIVE).order_by(BuildRow.checker, BuildRow.key)
_USE_BY_KEY = _USE.where(BuildRow.id.in_(_OF_KEY.with_for_update().correlate(None))).returning(
    BuildRow.id, BuildRow.key, BuildRow.checker, BuildRow.state, BuildRow.request
)
_SUBMIT = insert(SubmissionRow).returning(SubmissionRow.id)

Record = dict[str, Any] | None
"""What is kept of a request, to show with its build."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Submission:
    """One request's share in a build."""

    id: int | None
    """None for a hit that a full disk left no record of."""
    build_id: str
    cached: bool
    warnings: Sequence[Finding]
    """The warnings that planning gave this request."""
    request: Record

    def view(self, build: Build) -> Build:
        """Return the build as the answer to this request."""
        build = with_request(build, self.request)
        return with_request_warnings(build, self.warnings, self.id).model_copy(update={"cached": self.cached})


def join(
    database: Database, plan: Plan, submitter: str, warnings: Sequence[Finding] = (), request: Record = None
) -> Submission | None:
    """Share the live build of this plan, if there is one. On a full disk a hit is answered, but leaves no record."""
    try:
        with database.begin() as session:
            shared = _lock_shared_build(session, plan, submitter)
            if shared is None:
                return None
            submission = Submission(id=None, build_id=shared.id, cached=True, warnings=warnings, request=request)
            return _record(session, submission, submitter, shared.request)
    except DATABASE_ERRORS as error:
        if not is_out_of_room(error):
            raise
        build = find_shared_build(database, plan, submitter)
        if build and build.state == State.SUCCEEDED:
            return Submission(id=None, build_id=build.id, cached=True, warnings=warnings, request=request)
        raise


def submit(
    database: Database,
    plan: Plan,
    submitter: str,
    warnings: Sequence[Finding] = (),
    request: Record = None,
    *,
    max_queued: int | None = None,
) -> Submission:
    """Queue a build of this plan, whose sources are stored, or share the one that somebody has just queued."""
    build = new_build(plan, submitter)
    build_id, build.request, build.wheel_version = build.id, request, version_to_take(database, plan)
    try:
        with database.begin() as session:
            session.add(build)
            session.flush()
            if max_queued is not None:
                _lock_quota(session, submitter)
                _refuse_beyond(max_queued, _queued(session, submitter), submitter)
            submission = Submission(id=None, build_id=build_id, cached=False, warnings=warnings, request=request)
            submission = _record(session, submission, submitter, request)
            ledger.add_uses(session, build_id, [plan.sources] if plan.sources else [], if_stored=plan.inputs)
    except IntegrityError:
        shared = join(database, plan, submitter, warnings, request)
        return shared or submit(database, plan, submitter, warnings, request, max_queued=max_queued)
    logger.info("Queued by %s, for %s.", submitter, plan.target, extra={"build_id": build_id})
    return submission


def new_build(plan: Plan, submitter: str) -> BuildRow:
    """Return the row of a queued build, which is in no session yet."""
    return BuildRow(
        id=uuid4().hex[:16],
        key=plan.key,
        checker=plan.checker,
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
        warnings=[],
    )


def require_room(database: Database, submitter: str, max_queued: int) -> None:
    """Raise QuotaError now if `submit` would, so that the sources of a refused build are not stored."""
    with database() as session:
        _refuse_beyond(max_queued, _queued(session, submitter) + 1, submitter)


def cancel(
    database: Database,
    build_id: str,
    submitter: str,
    *,
    only: int | None = None,
    is_admin: bool = False,
    force: bool = False,
) -> None:
    """Withdraw this submitter's requests, or `only` the submission of that id. The build stops when none is left.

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
        if only is not None:
            own.append(SubmissionRow.id == only)
        session.execute(update(SubmissionRow).where(*wanted, *([] if for_all else own)).values(cancelled_at=now()))
        if not session.scalar(select(exists().where(*wanted))):
            session.execute(unfinished.values(state=State.CANCELLED, ended_at=now(), lease_expires_at=None))
            session.add(LogChunkRow(build_id=build_id, text="Cancelled.\n"))
            logger.info("Cancelled by %s.", submitter, extra={"build_id": build_id})


def note_use(database: Database, build_id: str) -> None:
    """Mark the build as recently used, which delays its eviction."""
    with database.begin() as session:
        session.connection().execute(_USE_BY_ID, {"build_id": build_id, "now": now()})


def _lock_shared_build(session: Session, plan: Plan, submitter: str) -> Row[Any] | None:
    """Return the build that the plan shares. It is locked, so it cannot be cancelled or evicted meanwhile."""
    key = plan.key
    values = {"plan_key": key, "private_key": private_key(key, submitter), "now": now()}
    builds = sorted(session.connection().execute(_USE_BY_KEY, values), key=lambda build: not owner_in(build.key))
    current = [build for build in builds if build.checker >= plan.checker]
    if current:
        return current[0]
    unfinished = [build for build in builds if build.state != State.SUCCEEDED]
    if not unfinished:
        return None
    # It was queued before an upgrade. From now on only a worker with this checker may finish it.
    session.execute(update(BuildRow).where(BuildRow.id == unfinished[0].id).values(checker=plan.checker))
    return unfinished[0]


def _record(session: Session, submission: Submission, submitter: str, request_of_build: Record) -> Submission:
    """Store a submission, and return it with its id."""
    values = {
        "build_id": submission.build_id,
        "submitter": submitter,
        "cached": submission.cached,
        "warnings": [warning.model_dump(mode="json") for warning in submission.warnings] or None,
        "request": None if submission.request == request_of_build else submission.request,
    }
    return replace(submission, id=session.connection().scalar(_SUBMIT, values))


def _lock_quota(session: Session, submitter: str) -> None:
    """Serialise one submitter's requests, so that simultaneous ones count each other. SQLite has only one writer."""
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

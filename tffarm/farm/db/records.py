"""Reading builds and their logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, NoReturn
from urllib.parse import quote

from sqlalchemy import and_, bindparam, delete, exists, func, or_, select, tuple_
from sqlalchemy.orm import Session, joinedload

from tffarm.errors import NotFoundError
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import LIVE, BuildRow, LogChunkRow, SubmissionRow, now
from tffarm.farm.db.private_builds import private_key
from tffarm.farm.db.workers import live_workers
from tffarm.linkcheck.report import Finding
from tffarm.model.plan import Plan, StoredFile, StoredResult
from tffarm.model.request_warnings import with_request, with_request_warnings
from tffarm.results import Build, BuildPage, State

_CHUNKS_PER_READ = 200
_IDS_PER_QUERY = 10_000

# Making a statement takes longer than running it, so those of a cache hit are made once.
_BY_ID = select(BuildRow).where(BuildRow.id == bindparam("id")).options(joinedload(BuildRow.artifacts))
_PROGRESS = select(
    BuildRow.id,
    BuildRow.state,
    select(func.max(LogChunkRow.id)).where(LogChunkRow.build_id == BuildRow.id).scalar_subquery(),
    func.coalesce(BuildRow.started_at, BuildRow.created_at),
).where(BuildRow.id.in_(bindparam("ids", expanding=True)))


@dataclass(frozen=True, kw_only=True)
class BuildFilter:
    state: State | None = None
    kind: str | None = None
    tensorflow: str | None = None
    platform: str | None = None
    cuda: str | None = None


@dataclass(frozen=True)
class LogPart:
    text: str
    position: int
    """The `position` with which to read the next part."""
    is_complete: bool


class Progress(NamedTuple):
    """How far a build has come."""

    has_ended: bool
    log_position: int
    since: datetime
    """When it started, or else when it was queued."""


def get_build(database: Database, build_id: str) -> Build:
    """Return the build as all its submitters share it, without the warnings of any request."""
    with database() as session:
        return _build(session, _row(session, build_id))


def get_build_for(database: Database, build_id: str, submitter: str, submission: int | None = None) -> Build:
    """Return the build as one caller sees it. `for_submitter` says which warnings that adds."""
    return for_submitter(database, [get_build(database, build_id)], submitter, submission)[0]


def for_submitter(
    database: Database, builds: Sequence[Build], submitter: str, submission: int | None = None
) -> list[Build]:
    """Show each build with this submitter's request for it, and its warnings: the one named, or else the latest."""
    own = [SubmissionRow.build_id == BuildRow.id, SubmissionRow.submitter == submitter]
    if submission is not None:
        own.append(SubmissionRow.id == submission)
    # A subquery for each build reads one entry of the index, where GROUP BY would read one for every hit so far.
    of_one = select(func.max(SubmissionRow.id)).where(*own).correlate(BuildRow).scalar_subquery()
    latest = select(of_one).where(BuildRow.id.in_([build.id for build in builds]))
    with database() as session:
        rows = {row.build_id: row for row in session.scalars(select(SubmissionRow).where(SubmissionRow.id.in_(latest)))}

    def view(build: Build, row: SubmissionRow) -> Build:
        build = with_request(build, row.request)
        return with_request_warnings(build, [Finding.model_validate(one) for one in row.warnings or []], row.id)

    return [view(build, rows[build.id]) if build.id in rows else build for build in builds]


def find_shared_build(database: Database, plan: Plan, submitter: str | None = None) -> Build | None:
    """Return the build that a request with this plan would share: one not yet ended, or one with current reports.

    A private build of the `submitter` comes first.
    """
    keys = [plan.key, private_key(plan.key, submitter)] if submitter else [plan.key]
    is_current = or_(BuildRow.checker >= plan.checker, BuildRow.state != State.SUCCEEDED)
    query = select(BuildRow).where(BuildRow.key.in_(keys), LIVE, is_current)
    with database() as session:
        row = session.scalar(query.order_by(BuildRow.key.desc(), BuildRow.checker.desc()).limit(1))
        return _build(session, row) if row else None


def get_result(database: Database, build_id: str) -> StoredResult:
    """Return what a build that succeeded left behind."""
    with database() as session:
        return _result(_row(session, build_id))


def find_outdated_result(database: Database, plan: Plan) -> StoredResult | None:
    """Return the plan's stored result, if there is one whose reports are by an older checker."""
    is_outdated = [BuildRow.state == State.SUCCEEDED, BuildRow.checker < plan.checker]
    query = select(BuildRow).where(BuildRow.key == plan.key, LIVE, *is_outdated).order_by(BuildRow.checker.desc())
    with database() as session:
        row = session.scalar(query.limit(1))
        return _result(row) if row else None


def get_state(database: Database, build_id: str) -> State:
    with database() as session:
        return _state(session, build_id)


def read_progress(database: Database, build_ids: Sequence[str]) -> dict[str, Progress]:
    batches = (build_ids[start : start + _IDS_PER_QUERY] for start in range(0, len(build_ids), _IDS_PER_QUERY))
    with database() as session:
        rows = [row for ids in batches for row in session.connection().execute(_PROGRESS, {"ids": ids})]
    return {one: Progress(State(state).has_ended, position or 0, since) for one, state, position, since in rows}


def list_builds(database: Database, only: BuildFilter, *, limit: int, after: str | None) -> BuildPage:
    """Return one page of builds, newest first."""
    query = select(BuildRow).order_by(BuildRow.created_at.desc(), BuildRow.id.desc()).limit(limit + 1)
    for column, value in ((BuildRow.state, only.state), (BuildRow.kind, only.kind), (BuildRow.platform, only.platform)):
        if value:
            query = query.where(column == value)
    if only.tensorflow:
        series = BuildRow.tensorflow.startswith(f"{only.tensorflow}.", autoescape=True)
        query = query.where(or_(BuildRow.tensorflow == only.tensorflow, series))
    if only.cuda:
        query = query.where(BuildRow.cuda.is_(None) if only.cuda == "cpu" else BuildRow.cuda == only.cuda)
    with database() as session:
        if after:
            last = _row(session, after)
            query = query.where(tuple_(BuildRow.created_at, BuildRow.id) < (last.created_at, last.id))
        rows = session.scalars(query).all()
        return BuildPage(
            builds=[_build(session, row) for row in rows[:limit]],
            next=rows[limit - 1].id if len(rows) > limit else None,
        )


def read_log(database: Database, build_id: str, position: int = 0) -> LogPart:
    with database() as session:
        # The state is read first: a build's last chunk is committed with its end.
        has_ended = _state(session, build_id).has_ended
        chunks = session.scalars(
            select(LogChunkRow)
            .where(LogChunkRow.build_id == build_id, LogChunkRow.id > position)
            .order_by(LogChunkRow.id)
            .limit(_CHUNKS_PER_READ)
        ).all()
        return LogPart(
            "".join(chunk.text for chunk in chunks),
            chunks[-1].id if chunks else position,
            has_ended and len(chunks) < _CHUNKS_PER_READ,
        )


def forget_logs(database: Database, age: timedelta) -> None:
    """Delete the logs of the builds that failed, were cancelled or were evicted at least `age` ago."""
    before = now() - age
    is_old = or_(
        and_(BuildRow.state.in_([State.FAILED, State.CANCELLED]), BuildRow.ended_at < before),
        and_(BuildRow.state == State.SUCCEEDED, BuildRow.evicted_at < before),
    )
    with database() as session:
        builds = session.scalars(select(BuildRow.id).where(is_old, exists().where(LogChunkRow.build_id == BuildRow.id)))
        doomed = builds.all()
    for build_id in doomed:
        with database.begin() as session:
            session.execute(delete(LogChunkRow).where(LogChunkRow.build_id == build_id))


def _row(session: Session, build_id: str) -> BuildRow:
    return session.scalars(_BY_ID, {"id": build_id}).unique().one_or_none() or _no_such_build(build_id)


def _state(session: Session, build_id: str) -> State:
    return State(session.scalar(select(BuildRow.state).where(BuildRow.id == build_id)) or _no_such_build(build_id))


def _no_such_build(build_id: str) -> NoReturn:
    raise NotFoundError(f"There is no build {build_id!r}. `tffarm builds` lists them.")


def _result(row: BuildRow) -> StoredResult:
    return StoredResult(
        build_id=row.id,
        checker=row.checker,
        tensorflow=row.plan["tensorflow"],
        artifacts=[StoredFile.model_validate(artifact, from_attributes=True) for artifact in row.artifacts],
        warnings=row.warnings,
        inputs=row.provenance.get("inputs", {}),
    )


def _url(row: BuildRow, name: str) -> str:
    return f"/v1/builds/{row.id}/artifacts/{quote(name)}"


def _build(session: Session, row: BuildRow) -> Build:
    stranded = row.state == State.QUEUED and not any(row.queue in worker.queues for worker in live_workers(session))
    build = Build.model_validate(
        {
            "id": row.id,
            "kind": row.kind,
            "state": row.state,
            "cached": False,
            "target": row.target,
            "artifacts": [
                {
                    "name": artifact.name,
                    "sha256": artifact.sha256,
                    "size": artifact.size,
                    "url": _url(row, artifact.name),
                    "link_check": artifact.link_check,
                }
                for artifact in row.artifacts
            ],
            "attachments": [
                {**attachment, "url": _url(row, attachment["name"])} for attachment in row.attachments or []
            ],
            "failure": row.failure,
            "warnings": row.warnings,
            "notice": f"No live worker takes builds for {row.platform} from the queue {row.queue}. "
            "This one waits until such a worker starts."
            if stranded
            else None,
            "steps": row.steps,
            "provenance": row.provenance,
            "created_at": row.created_at,
            "started_at": row.started_at,
            "ended_at": row.ended_at,
            "attempts": row.attempt,
            "pinned": row.pinned,
            "evicted_at": row.evicted_at,
        }
    )
    return with_request(build, row.request)

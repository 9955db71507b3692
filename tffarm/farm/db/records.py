"""Reading builds and their logs."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NoReturn
from urllib.parse import quote

from sqlalchemy import and_, bindparam, delete, exists, or_, select, tuple_
from sqlalchemy.orm import Session, joinedload

from tffarm.errors import NotFoundError
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import LIVE, BuildRow, LogChunkRow, now
from tffarm.farm.db.workers import live_workers
from tffarm.results import Build, BuildPage, State

_CHUNKS_PER_READ = 200

# Making a statement takes longer than running it, so those of a cache hit are made once.
_BY_ID = select(BuildRow).where(BuildRow.id == bindparam("id")).options(joinedload(BuildRow.artifacts))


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
    """What to pass to read on from here."""
    is_complete: bool


def get_build(database: Database, build_id: str) -> Build:
    with database() as session:
        return _build(session, _row(session, build_id))


def find_live_build(database: Database, key: str) -> Build | None:
    with database() as session:
        row = session.scalar(select(BuildRow).where(BuildRow.key == key, LIVE))
        return _build(session, row) if row else None


def get_state(database: Database, build_id: str) -> State:
    with database() as session:
        return _state(session, build_id)


def list_builds(database: Database, only: BuildFilter, *, limit: int, after: str | None) -> BuildPage:
    """Newest first."""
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
    """Those of builds that failed, were cancelled or were evicted that long ago."""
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


def _build(session: Session, row: BuildRow) -> Build:
    stranded = row.state == State.QUEUED and not any(row.queue in worker.queues for worker in live_workers(session))
    return Build.model_validate(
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
                    "url": f"/v1/builds/{row.id}/artifacts/{quote(artifact.name)}",
                    "link_check": artifact.link_check,
                }
                for artifact in row.artifacts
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

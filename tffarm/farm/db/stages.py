"""Stages: the results that a build makes on the way to its own. Each is stored as a build, for later ones to reuse."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from sqlalchemy.exc import IntegrityError

from tffarm.disk.digests import Blob
from tffarm.farm.db import ledger
from tffarm.farm.db.attempts import Report, StoredArtifact, add_outputs
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import BuildRow, LogChunkRow, now
from tffarm.farm.db.private_builds import make_private, owner_in, private_key, submitter_of
from tffarm.farm.db.records import find_shared_build
from tffarm.farm.db.submissions import new_build, note_use
from tffarm.model.plan import Plan
from tffarm.results import Build, State


def find_stage(database: Database, user_id: str, plan: Plan) -> Build | None:
    """Return the build that has already made the plan's result, for another to go on from, and delay its eviction.

    A build that goes on from a private one becomes private itself.
    """
    build = find_shared_build(database, plan)
    if build is None or build.state != State.SUCCEEDED:
        submitter = submitter_of(database, user_id)
        build = find_shared_build(database, plan, submitter)
        if build is None or build.state != State.SUCCEEDED or not make_private(database, user_id, submitter):
            return None
    note_use(database, build.id)
    return build


def keep_sources(database: Database, maker_id: str, sources: Blob) -> None:
    """Keep a stage's sources for as long as the build that makes it, however long that takes."""
    with database.begin() as session:
        ledger.add_uses(session, maker_id, [sources.sha256])


def record_stage(
    database: Database, maker_id: str, plan: Plan, report: Report, outputs: Sequence[StoredArtifact]
) -> str | None:
    """Record a stage that a build has made, and return its id, or None if a live build has its key already."""
    with suppress(IntegrityError), database.begin() as session:
        maker = session.get_one(BuildRow, maker_id)
        row = new_build(plan, maker.submitter)
        if owner := owner_in(maker.key):
            row.key = private_key(row.key, owner)
        row.state, row.worker, row.started_at, row.ended_at = State.SUCCEEDED, maker.worker, maker.started_at, now()
        # Listings start with the newest, and the build that was asked for comes before its stages.
        row.created_at = maker.created_at - timedelta(microseconds=1)
        for column, value in report.columns.items():
            setattr(row, column, value)
        session.add(row)
        session.flush()
        add_outputs(session, row, outputs)
        ledger.add_uses(session, row.id, [plan.sources] if plan.sources else [])
        session.add(LogChunkRow(build_id=row.id, text=f"A stage of build {maker_id}, which has the log.\n"))
        return row.id
    return None

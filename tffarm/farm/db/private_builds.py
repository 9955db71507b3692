"""Private builds. One that has used a submitter's own cached objects is shared with nobody else.

That submitter's programs wrote those objects, and could have put anything in them. The build is kept from others by its
key, which then has the submitter's name after the plan's.
"""

from contextlib import suppress

from sqlalchemy import exists, select, update
from sqlalchemy.exc import IntegrityError

from tffarm.farm.db.database import Database
from tffarm.farm.db.models import BuildRow, SubmissionRow


def private_key(plan_key: str, submitter: str) -> str:
    return f"{plan_key}:{submitter}"


def owner_in(key: str) -> str | None:
    """Return the submitter to whom the build of this key is private, if it is."""
    return key.partition(":")[2] or None


def submitter_of(database: Database, build_id: str) -> str:
    with database() as session:
        return session.execute(select(BuildRow.submitter).where(BuildRow.id == build_id)).scalar_one()


def make_private(database: Database, build_id: str, submitter: str) -> bool:
    """Keep all others from a running build. Return False, and change nothing, if another has asked for it already."""
    build = update(BuildRow).where(BuildRow.id == build_id)
    by_another = exists().where(SubmissionRow.build_id == build_id, SubmissionRow.submitter != submitter)
    with suppress(IntegrityError), database.begin() as session:
        # Whoever joins a build locks its row first.
        key = session.execute(build.values(key=BuildRow.key).returning(BuildRow.key)).scalar_one()
        if session.scalar(select(by_another)):
            return False
        if not owner_in(key):
            session.execute(build.values(key=private_key(key, submitter)))
        return True
    return False

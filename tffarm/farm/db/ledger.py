"""Which blobs exist, and which builds, uploads and cached objects use them.

A blob's row is written before its bytes and deleted together with them, under the row's lock. So the store never holds
a blob that the ledger lacks, and a blob cannot be deleted between being stored and being used.
"""

from collections.abc import Callable, Collection
from datetime import timedelta

from sqlalchemy import CompoundSelect, Select, delete, exists, func, or_, select, update
from sqlalchemy.orm import Session

from tffarm.disk.digests import Blob
from tffarm.errors import UnavailableError
from tffarm.farm.db.database import Database, unless_out_of_room, upsert_into
from tffarm.farm.db.models import (
    LIVE,
    ArtifactRow,
    BlobRow,
    BlobUseRow,
    BuildRow,
    LogChunkRow,
    ObjectRow,
    UploadRow,
    now,
)

HOLD_FOR_WRITING = timedelta(hours=1)
HOLD_FOR_READING = timedelta(minutes=10)

IS_USED = or_(
    exists().where(BlobUseRow.sha256 == BlobRow.sha256, BlobUseRow.build_id == BuildRow.id, LIVE),
    exists().where(UploadRow.sha256 == BlobRow.sha256),
    exists().where(ObjectRow.sha256 == BlobRow.sha256),
)

Erase = Callable[[str], None]


def reserve(database: Database, blob: Blob, crc32: int) -> None:
    """Record a blob that is about to be written, and keep it until a build has had time to use it."""
    until = now() + HOLD_FOR_WRITING
    with database.begin() as session:
        row = upsert_into(session, BlobRow).values(
            sha256=blob.sha256, size=blob.size, crc32=crc32, reserved_until=until
        )
        session.execute(row.on_conflict_do_update(index_elements=["sha256"], set_={"reserved_until": until}))


def crc32_of(database: Database, sha256: str) -> int | None:
    with database() as session:
        return session.scalar(select(BlobRow.crc32).where(BlobRow.sha256 == sha256))


def hold_for_reading(database: Database, sha256: str) -> bool:
    """Keep the blob for the length of a download. Return False if it has gone."""
    hold = update(BlobRow).where(BlobRow.sha256 == sha256).values(read_until=now() + HOLD_FOR_READING)
    with unless_out_of_room(), database.begin() as session:
        return session.scalar(hold.returning(BlobRow.sha256)) is not None
    return True


def add_uses(session: Session, build_id: str, required: Collection[str], if_stored: Collection[str] = ()) -> None:
    """Record that the build uses these blobs."""
    stored = claim(session, required, if_stored)
    known = set(session.scalars(select(BlobUseRow.sha256).where(BlobUseRow.build_id == build_id)))
    session.add_all(BlobUseRow(build_id=build_id, sha256=sha256) for sha256 in stored - known)


def claim(session: Session, required: Collection[str], if_stored: Collection[str] = ()) -> set[str]:
    """Lock and return those of the blobs that are stored. Those `required` must be, and lose their reservations."""
    named = select(BlobRow.sha256).where(BlobRow.sha256.in_({*required, *if_stored}))
    # Every transaction locks in the same order, so none can deadlock.
    stored = set(session.scalars(named.order_by(BlobRow.sha256).with_for_update()))
    if not stored.issuperset(required):
        raise UnavailableError("A file was evicted while it was being stored. Try again.")
    session.execute(update(BlobRow).where(BlobRow.sha256.in_(required)).values(reserved_until=None))
    return stored


def stored_bytes(database: Database) -> int:
    with database() as session:
        return int(session.scalar(select(func.sum(BlobRow.size))) or 0)


def is_used(database: Database, sha256: str) -> bool:
    with database() as session:
        return session.scalar(select(BlobRow.sha256).where(BlobRow.sha256 == sha256, IS_USED)) is not None


def used_blobs(database: Database, *, after: str, limit: int) -> list[Blob]:
    """Return one page of the blobs in use, in the order of their digests."""
    page = select(BlobRow).where(BlobRow.sha256 > after, IS_USED).order_by(BlobRow.sha256).limit(limit)
    with database() as session:
        return [Blob(row.sha256, row.size) for row in session.scalars(page)]


def garbage(database: Database) -> list[Blob]:
    with database() as session:
        return [Blob(row.sha256, row.size) for row in session.scalars(_garbage())]


def delete_if_unused(database: Database, sha256: str, erase: Erase) -> bool:
    """Delete a blob and its row, unless it has come into use. Return whether it was deleted."""
    with database.begin() as session:
        # PostgreSQL shows the uses that were added during the wait for the lock only to the next statement.
        session.execute(update(BlobRow).where(BlobRow.sha256 == sha256).values(size=BlobRow.size))
        if session.scalar(_garbage().where(BlobRow.sha256 == sha256)) is None:
            return False
        session.execute(delete(BlobRow).where(BlobRow.sha256 == sha256))
        erase(sha256)
    return True


def makers(database: Database, sha256: str) -> list[str]:
    """Return the ids of the live builds that have this blob as an artifact or an attachment."""
    with database() as session:
        return list(session.scalars(select(BuildRow.id).where(BuildRow.id.in_(_makers(sha256)), LIVE)))


def retire(database: Database, sha256: str, erase: Erase) -> list[str]:
    """Forget a lost blob and what it held. Evict the builds whose artifact it was, and return their ids."""
    retirement = update(BuildRow).where(BuildRow.id.in_(_makers(sha256)), LIVE).values(evicted_at=now(), pinned=False)
    with database.begin() as session:
        session.execute(delete(BlobRow).where(BlobRow.sha256 == sha256))
        session.execute(delete(UploadRow).where(UploadRow.sha256 == sha256))
        session.execute(delete(ObjectRow).where(ObjectRow.sha256 == sha256))
        builds = list(session.scalars(retirement.returning(BuildRow.id)))
        session.add_all(LogChunkRow(build_id=build, text=f"Retired: the blob {sha256} is lost.\n") for build in builds)
        erase(sha256)
    return builds


def _makers(sha256: str) -> CompoundSelect[str]:
    users = select(BlobUseRow.build_id).join(BuildRow).where(BlobUseRow.sha256 == sha256).correlate(None)
    attachers = users.where(BuildRow.attachments.is_not(None), BuildRow.sources.is_distinct_from(sha256))
    return select(ArtifactRow.build_id).where(ArtifactRow.sha256 == sha256).union(attachers)


def _garbage() -> Select[BlobRow]:
    holds = (BlobRow.reserved_until, BlobRow.read_until)
    return select(BlobRow).where(*(or_(until.is_(None), until < now()) for until in holds), ~IS_USED)

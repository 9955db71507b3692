"""Keeping the store within a size: the builds used longest ago give up their artifacts."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session, aliased

from tffarm.builds import ledger
from tffarm.builds.database import Database
from tffarm.builds.models import LIVE, BlobRow, BlobUseRow, BuildRow, now
from tffarm.errors import ConflictError
from tffarm.reports import Collection
from tffarm.results import State
from tffarm.storage.store import Store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Victim:
    build_id: str
    used_at: datetime


def collect(
    database: Database, store: Store, max_size: int | None, *, spare: timedelta = timedelta(0), dry_run: bool = False
) -> Collection:
    """Evict down to `max_size`, sparing builds used within `spare`, and delete the blobs that no build uses."""
    with database() as session:
        before = ledger.stored_bytes(session)
        needed = int(session.scalar(select(func.sum(BlobRow.size)).where(ledger.IS_USED)) or 0)
        victims, released = _choose(session, needed - max_size if max_size is not None else 0, now() - spare)
        if dry_run:
            freed = released + sum(blob.size for blob in ledger.garbage(session))
            evicted = [victim.build_id for victim in victims]
            return Collection(dry_run=True, evicted=evicted, freed_bytes=freed, stored_bytes=before - freed)
    evicted = [victim.build_id for victim in victims if _evict(database, victim)]
    with database() as session:
        garbage = ledger.garbage(session)
    freed = sum(blob.size for blob in garbage if ledger.delete_if_unused(database, blob.sha256, store.backend.delete))
    with database() as session:
        return Collection(dry_run=False, evicted=evicted, freed_bytes=freed, stored_bytes=ledger.stored_bytes(session))


def set_pinned(database: Database, build_id: str, *, pinned: bool) -> None:
    change = update(BuildRow).where(BuildRow.id == build_id).values(pinned=pinned).returning(BuildRow.id)
    with database.begin() as session:
        if not session.scalar(change.where(LIVE) if pinned else change):
            raise ConflictError(f"Build {build_id} has no artifacts to keep. Build it again, and pin that build.")


def _choose(session: Session, excess: int, used_before: datetime) -> tuple[list[_Victim], int]:
    """The builds to evict, and the bytes that frees. A blob is freed only with the last build that uses it."""
    victims: list[_Victim] = []
    given_up: Counter[str] = Counter()
    released = 0
    if excess <= 0:
        return victims, released
    oldest_first = select(BuildRow.id, BuildRow.used_at).where(*_evictable(used_before)).order_by(BuildRow.used_at)
    with closing(session.execute(oldest_first.execution_options(yield_per=100))) as candidates:
        for build_id, used_at in candidates:
            blobs = _blobs_of(session, build_id)
            given_up.update(sha256 for sha256, _, _ in blobs)
            released += sum(size for sha256, size, users in blobs if given_up[sha256] == users)
            victims += [_Victim(build_id, used_at)] if blobs else []
            if released >= excess:
                break
    return victims, released


def _blobs_of(session: Session, build_id: str) -> Sequence[tuple[str, int, int]]:
    """Each with its size, and the number of live builds that use it."""
    others = aliased(BlobUseRow)
    users = select(func.count()).select_from(others).join(BuildRow).where(others.sha256 == BlobRow.sha256, LIVE)
    query = select(BlobRow.sha256, BlobRow.size, users.scalar_subquery()).join(
        BlobUseRow, BlobUseRow.sha256 == BlobRow.sha256
    )
    return session.execute(query.where(BlobUseRow.build_id == build_id)).all()


def _evict(database: Database, victim: _Victim) -> bool:
    """False if the build has been used or pinned since it was chosen."""
    eviction = update(BuildRow).where(BuildRow.id == victim.build_id, *_evictable(victim.used_at))
    with database.begin() as session:
        if not session.scalar(eviction.values(evicted_at=now()).returning(BuildRow.id)):
            return False
    logger.info("Evicted.", extra={"build_id": victim.build_id})
    return True


def _evictable(used_by: datetime) -> list[ColumnElement[bool]]:
    return [
        BuildRow.state == State.SUCCEEDED,
        BuildRow.evicted_at.is_(None),
        ~BuildRow.pinned,
        BuildRow.used_at <= used_by,
    ]

"""Choosing the builds to evict, least recently used first and wheels last, and recording evictions and pins."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session, aliased

from tffarm.disk.digests import Blob, total_size
from tffarm.errors import ConflictError
from tffarm.farm.db import ledger
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import LIVE, BlobRow, BlobUseRow, BuildRow, now
from tffarm.model.kinds import KINDS
from tffarm.results import State


@dataclass(frozen=True)
class Victim:
    """A build that was chosen for eviction."""

    build_id: str
    used_at: datetime
    frees: list[Blob]
    """The blobs that no build uses once this build and those before it are evicted."""


def choose_victims(database: Database, max_size: int | None, room: int, spare: timedelta) -> list[Victim]:
    """Choose enough builds to get as near to `max_size` as possible, and to free `room` bytes if that is possible.

    Builds that were used within `spare` are never chosen. Wheels are chosen for `max_size` only.
    """
    with database() as session:
        used = int(session.scalar(select(func.sum(BlobRow.size)).where(ledger.IS_USED)) or 0)
        excess = 0 if max_size is None else used - max_size
        if excess <= 0 and room <= 0:
            return []
        return _choose(session, excess, room, now() - spare)


def evict(database: Database, victim: Victim) -> bool:
    """Mark the build as evicted. Return False if it has been used or pinned since it was chosen."""
    eviction = update(BuildRow).where(BuildRow.id == victim.build_id, *_evictable(victim.used_at))
    with database.begin() as session:
        return session.scalar(eviction.values(evicted_at=now()).returning(BuildRow.id)) is not None


def set_pinned(database: Database, build_id: str, *, pinned: bool) -> None:
    change = update(BuildRow).where(BuildRow.id == build_id).values(pinned=pinned).returning(BuildRow.id)
    with database.begin() as session:
        if not session.scalar(change.where(LIVE) if pinned else change):
            raise ConflictError(f"Build {build_id} has no artifacts to keep. Build it again, and pin that build.")


def _choose(session: Session, excess: int, room: int, used_before: datetime) -> list[Victim]:
    victims: list[Victim] = []
    released = count_for_excess = 0
    given_up: Counter[str] = Counter()
    goes_last = BuildRow.kind.in_([kind.name for kind in KINDS.values() if kind.is_evicted_last])
    for is_of_kind, goal in ((~goes_last, max(excess, room)), (goes_last, excess)):
        query = select(BuildRow.id, BuildRow.used_at).where(*_evictable(used_before), is_of_kind)
        with closing(session.execute(query.order_by(BuildRow.used_at).execution_options(yield_per=100))) as oldest:
            for build_id, used_at in oldest:
                if released >= goal:
                    break
                blobs = _blobs_of(session, build_id)
                if blobs:
                    given_up.update(sha256 for sha256, _, _ in blobs)
                    frees = [Blob(sha256, size) for sha256, size, users in blobs if given_up[sha256] == users]
                    victims.append(Victim(build_id, used_at, frees))
                    if released < excess:
                        count_for_excess = len(victims)
                    released += total_size(frees)
    return victims if released >= room else victims[:count_for_excess]


def _blobs_of(session: Session, build_id: str) -> Sequence[tuple[str, int, int]]:
    """Return the digest and size of each blob of a build, and the number of live builds that use it."""
    others = aliased(BlobUseRow)
    users = select(func.count()).select_from(others).join(BuildRow).where(others.sha256 == BlobRow.sha256, LIVE)
    query = select(BlobRow.sha256, BlobRow.size, users.scalar_subquery()).join(
        BlobUseRow, BlobUseRow.sha256 == BlobRow.sha256
    )
    return session.execute(query.where(BlobUseRow.build_id == build_id)).all()


def _evictable(used_by: datetime) -> list[ColumnElement[bool]]:
    return [
        BuildRow.state == State.SUCCEEDED,
        BuildRow.evicted_at.is_(None),
        ~BuildRow.pinned,
        BuildRow.used_at <= used_by,
    ]

"""Choosing what to evict: cached objects first, wheels last, each least recently used first. Evictions and pins."""

import heapq
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session, aliased

from tffarm.disk.digests import Blob, total_size
from tffarm.errors import ConflictError
from tffarm.farm.db import ledger, objects, uploads
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import LIVE, BlobRow, BlobUseRow, BuildRow, UploadRow, now
from tffarm.model.kinds import KINDS
from tffarm.results import State


@dataclass(frozen=True)
class Victim:
    """A build, an upload or a cached object that was chosen for eviction."""

    id: str
    used_at: datetime
    frees: list[Blob]
    """The blobs that no build uses once this build and those before it are evicted."""
    kind: Literal["build", "upload", "object"] = "build"


def choose_victims(database: Database, max_size: int | None, room: int, spare: timedelta) -> list[Victim]:
    """Choose enough builds to get as near to `max_size` as possible, and to free `room` bytes if that is possible.

    Builds that were used within `spare` are never chosen. Wheels are chosen for `max_size` only.
    """
    with database() as session:
        used = int(session.scalar(select(func.sum(BlobRow.size)).where(ledger.IS_USED)) or 0)
        excess = 0 if max_size is None else used - max_size
        if excess <= 0 and room <= 0:
            return []
        victims = _objects(session, max(excess, room))
        freed = total_size(blob for victim in victims for blob in victim.frees)
        builds = _choose(session, excess - freed, room - freed, now() - spare)
        return [*victims, *builds]


def choose_objects(database: Database, size: int) -> list[Victim]:
    """Choose cached objects that together have at least this size."""
    with database() as session:
        return _objects(session, size)


def evict(database: Database, victim: Victim) -> bool:
    """Mark the build as evicted, or forget the upload. Return False if it has been used or pinned since."""
    if victim.kind == "object":
        return objects.evict(database, victim.id)
    if victim.kind == "upload":
        return uploads.evict(database, victim.id, victim.used_at)
    eviction = update(BuildRow).where(BuildRow.id == victim.id, *_evictable(victim.used_at))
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
    for is_last, goal in ((False, max(excess, room)), (True, excess)):
        is_of_kind, idle_uploads = (goes_last, []) if is_last else (~goes_last, _idle_uploads(session, used_before))
        query = select(BuildRow.id, BuildRow.used_at).where(*_evictable(used_before), is_of_kind)
        with closing(session.execute(query.order_by(BuildRow.used_at).execution_options(yield_per=100))) as oldest:
            builds = (Victim(build_id, used_at, []) for build_id, used_at in oldest)
            for victim in heapq.merge(builds, idle_uploads, key=lambda one: one.used_at):
                if released >= goal:
                    break
                blobs = [] if victim.kind == "upload" else _blobs_of(session, victim.id)
                if blobs or victim.kind == "upload":
                    given_up.update(sha256 for sha256, _, _ in blobs)
                    victim.frees.extend(
                        Blob(sha256, size) for sha256, size, users in blobs if given_up[sha256] == users
                    )
                    victims.append(victim)
                    if released < excess:
                        count_for_excess = len(victims)
                    released += total_size(victim.frees)
    return victims if released >= room else victims[:count_for_excess]


def _objects(session: Session, size: int) -> list[Victim]:
    oldest = objects.least_recently_used(session, size)
    return [Victim(blob.sha256, used_at, [blob], "object") for blob, used_at in oldest]


def _idle_uploads(session: Session, used_before: datetime) -> list[Victim]:
    query = select(UploadRow).where(UploadRow.used_at <= used_before, ~uploads.IS_NEEDED).order_by(UploadRow.used_at)
    return [Victim(row.id, row.used_at, [Blob(row.sha256, row.size)], "upload") for row in session.scalars(query)]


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

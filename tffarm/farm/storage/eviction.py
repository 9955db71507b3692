"""Keeping the store within a size: the least recently used builds give up their artifacts, and wheels do so last."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session, aliased

from tffarm.disk.digests import Blob
from tffarm.errors import ConflictError
from tffarm.farm.db import ledger
from tffarm.farm.db.database import Database, making_room
from tffarm.farm.db.models import LIVE, BlobRow, BlobUseRow, BuildRow, now
from tffarm.farm.storage.reserve import Reserve
from tffarm.farm.storage.store import Store
from tffarm.results import Collection, State

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Victim:
    build_id: str
    used_at: datetime
    frees: list[Blob]
    """The blobs that no build uses once this one and those before it have gone."""


def collect(
    database: Database,
    store: Store,
    max_size: int | None,
    *,
    room: int = 0,
    spare: timedelta = timedelta(0),
    reserve: Reserve | None = None,
    dry_run: bool = False,
) -> Collection:
    """Evict down to `max_size`, sparing builds used within `spare`, and delete the blobs that no build uses.

    `room` is a number of bytes to free for the disk's sake. No wheel goes for that, and no build unless it is reached.
    """
    with database() as session:
        before, garbage = ledger.stored_bytes(session), ledger.garbage(session)
        needed = int(session.scalar(select(func.sum(BlobRow.size)).where(ledger.IS_USED)) or 0)
        excess = needed - max_size if max_size is not None else 0
        victims = _choose(session, excess, room - _size(garbage), now() - spare)
    doomed = garbage + [blob for victim in victims for blob in victim.frees]
    if dry_run:
        evicted, freed = [victim.build_id for victim in victims], _size(doomed)
        return Collection(dry_run=True, evicted=evicted, freed_bytes=freed, stored_bytes=before - freed)
    make_room = partial(next, _ways_to_room(store, reserve, doomed), False)
    evicted = [victim.build_id for victim in victims if making_room(partial(_evict, database, victim), make_room)]
    with database() as session:
        garbage = ledger.garbage(session)
    delete = partial(ledger.delete_if_unused, database, erase=store.backend.delete)
    freed = _size(blob for blob in garbage if making_room(partial(delete, blob.sha256), make_room))
    with database() as session:
        return Collection(dry_run=False, evicted=evicted, freed_bytes=freed, stored_bytes=ledger.stored_bytes(session))


def set_pinned(database: Database, build_id: str, *, pinned: bool) -> None:
    change = update(BuildRow).where(BuildRow.id == build_id).values(pinned=pinned).returning(BuildRow.id)
    with database.begin() as session:
        if not session.scalar(change.where(LIVE) if pinned else change):
            raise ConflictError(f"Build {build_id} has no artifacts to keep. Build it again, and pin that build.")


def _ways_to_room(store: Store, reserve: Reserve | None, doomed: Sequence[Blob]) -> Iterator[bool]:
    """Each step frees something, for a database whose disk is too full to record an eviction."""
    while reserve and reserve.release():
        yield True
    if (disk := store.backend.disk()) and disk.is_full:
        # The bytes go before their record. Should that never be written, their builds are retired as lost.
        for blob in doomed:
            store.backend.delete(blob.sha256)
            yield True


def _choose(session: Session, excess: int, room: int, used_before: datetime) -> list[_Victim]:
    """The builds to evict: enough to free `excess` as far as possible, and `room` if that is possible."""
    if excess <= 0 and room <= 0:
        return []
    victims: list[_Victim] = []
    released = count_for_excess = 0
    given_up: Counter[str] = Counter()
    for are_wheels, goal in ((False, max(excess, room)), (True, excess)):
        is_of_kind = BuildRow.kind == "wheel" if are_wheels else BuildRow.kind != "wheel"
        query = select(BuildRow.id, BuildRow.used_at).where(*_evictable(used_before), is_of_kind)
        with closing(session.execute(query.order_by(BuildRow.used_at).execution_options(yield_per=100))) as oldest:
            for build_id, used_at in oldest:
                if released >= goal:
                    break
                if blobs := _blobs_of(session, build_id):
                    given_up.update(sha256 for sha256, _, _ in blobs)
                    frees = [Blob(sha256, size) for sha256, size, users in blobs if given_up[sha256] == users]
                    victims.append(_Victim(build_id, used_at, frees))
                    if released < excess:
                        count_for_excess = len(victims)
                    released += _size(frees)
    return victims if released >= room else victims[:count_for_excess]


def _size(blobs: Iterable[Blob]) -> int:
    return sum(blob.size for blob in blobs)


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

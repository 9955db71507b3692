"""Garbage collection: evicting builds to keep the store within its size, and deleting the blobs that no build uses."""

import logging
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial

from tffarm.disk.digests import Blob, total_size
from tffarm.farm.db import ledger, objects
from tffarm.farm.db.database import Database, making_room
from tffarm.farm.db.evictions import Victim, choose_objects, choose_victims, evict
from tffarm.farm.storage.reserve import Reserve
from tffarm.farm.storage.store import Store
from tffarm.results import Collection

logger = logging.getLogger(__name__)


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

    `room` is a number of bytes to free because the disk is short of space. No wheel is evicted for that, and no other
    build unless evicting can free all of it.
    """
    before, garbage = ledger.stored_bytes(database), ledger.garbage(database)
    victims = choose_victims(database, max_size, room - total_size(garbage), spare)
    doomed = garbage + [blob for victim in victims for blob in victim.frees]
    if dry_run:
        return _collection(victims, total_size(doomed), before - total_size(doomed), dry_run=True)
    make_room = partial(next, _free_space_stepwise(store, reserve, doomed), False)
    evicted = [victim for victim in victims if making_room(partial(evict, database, victim), make_room)]
    for victim in evicted:
        if victim.kind == "upload":
            logger.info("Evicted the uploaded TensorFlow %s.", victim.id)
        elif victim.kind == "build":
            logger.info("Evicted.", extra={"build_id": victim.id})
    delete = partial(ledger.delete_if_unused, database, erase=store.backend.delete)
    freed = total_size(
        blob for blob in ledger.garbage(database) if making_room(partial(delete, blob.sha256), make_room)
    )
    return _collection(evicted, freed, ledger.stored_bytes(database), dry_run=False)


def trim_objects(database: Database, store: Store, limit: int) -> None:
    """Keep the object cache within its own limit. A twentieth more is evicted, so that this is seldom needed."""
    excess = objects.total_size(database) - limit
    for victim in choose_objects(database, excess + limit // 20) if excess > 0 else []:
        evict(database, victim)
        ledger.delete_if_unused(database, victim.id, store.backend.delete)


def _collection(victims: Sequence[Victim], freed: int, stored: int, *, dry_run: bool) -> Collection:
    return Collection(
        dry_run=dry_run,
        evicted=[victim.id for victim in victims if victim.kind == "build"],
        evicted_tensorflows=[victim.id for victim in victims if victim.kind == "upload"],
        freed_bytes=freed,
        stored_bytes=stored,
    )


def _free_space_stepwise(store: Store, reserve: Reserve | None, doomed: Sequence[Blob]) -> Iterator[bool]:
    """Free a little space at each step, for a database whose disk is too full to record an eviction."""
    while reserve and reserve.release():
        yield True
    if (disk := store.backend.disk()) and disk.is_full:
        # Blobs are deleted before their eviction is recorded. If it never is, their builds are retired as lost.
        for blob in doomed:
            store.backend.delete(blob.sha256)
            yield True

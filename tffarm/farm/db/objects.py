"""The index of the object cache, whose entries are blobs of the store."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.orm import Session

from tffarm.disk.digests import Blob
from tffarm.farm.db import ledger
from tffarm.farm.db.database import Database, upsert_into
from tffarm.farm.db.models import ObjectRow, now

_BY_KEYS = select(ObjectRow.key, ObjectRow.sha256).where(ObjectRow.key.in_(bindparam("keys", expanding=True)))
_USE = update(ObjectRow).where(ObjectRow.key == bindparam("used")).values(used_at=bindparam("now"))


def find(database: Database, keys: Sequence[str]) -> dict[str, str]:
    """Return the digests of the blobs of those keys that have one."""
    with database() as session:
        return {row.key: row.sha256 for row in session.connection().execute(_BY_KEYS, {"keys": keys})}


def add(database: Database, blobs: Mapping[str, Blob]) -> None:
    """Record blobs that have just been stored, by their keys."""
    # Every transaction locks rows in the same order, here and below.
    rows = [{"key": key, "sha256": b.sha256, "size": b.size, "used_at": now()} for key, b in sorted(blobs.items())]
    with database.begin() as session:
        ledger.claim(session, [blob.sha256 for blob in blobs.values()])
        insert = upsert_into(session, ObjectRow)
        replaced = {name: insert.excluded[name] for name in ("sha256", "size", "used_at")}
        session.connection().execute(insert.on_conflict_do_update(index_elements=["key"], set_=replaced), rows)


def note_use(database: Database, keys: Collection[str]) -> None:
    with database.begin() as session:
        session.connection().execute(_USE, [{"used": key, "now": now()} for key in sorted(keys)])


def total_size(database: Database) -> int:
    with database() as session:
        return int(session.scalar(select(func.sum(ObjectRow.size))) or 0)


def least_recently_used(session: Session, size: int) -> list[tuple[Blob, datetime]]:
    """Return the oldest blobs that together have `size` bytes, or all of them, each with the time of its last use."""
    used_at = func.max(ObjectRow.used_at)
    query = select(ObjectRow.sha256, ObjectRow.size, used_at).group_by(ObjectRow.sha256, ObjectRow.size)
    chosen = []
    for sha256, own_size, moment in session.execute(query.order_by(used_at)).all():
        if size <= 0:
            break
        chosen.append((Blob(sha256, own_size), moment))
        size -= own_size
    return chosen


def evict(database: Database, sha256: str) -> bool:
    """Forget the entries that have this blob."""
    with database.begin() as session:
        return bool(session.scalars(delete(ObjectRow).where(ObjectRow.sha256 == sha256).returning(ObjectRow.key)).all())

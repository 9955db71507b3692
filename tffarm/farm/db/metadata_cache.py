"""The package indexes' answers, kept in the database so that every API process resolves a request alike."""

import hashlib
from contextlib import suppress

from sqlalchemy import bindparam, select
from sqlalchemy.exc import IntegrityError

from tffarm.farm.db.database import Database, unless_out_of_room
from tffarm.farm.db.models import MetadataRow, now
from tffarm.targets.metadata_cache import Entry

_BY_KEY = select(MetadataRow.json, MetadataRow.stored_at).where(MetadataRow.question_sha256 == bindparam("sha256"))


class DatabaseMetadataCache:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, key: str) -> Entry | None:
        with self._database() as session:
            row = session.connection().execute(_BY_KEY, {"sha256": _digest(key)}).first()
            return Entry(row.json, row.stored_at) if row else None

    def put(self, key: str, json: str) -> None:
        # Whoever stored an answer at the same moment got the same one.
        with suppress(IntegrityError), unless_out_of_room(), self._database.begin() as session:
            session.merge(MetadataRow(question_sha256=_digest(key), json=json, stored_at=now()))

    def put_first(self, key: str, json: str) -> str:
        """Store a value unless the key has one, and return the value that it then has."""
        with suppress(IntegrityError), self._database.begin() as session:
            session.add(MetadataRow(question_sha256=_digest(key), json=json, stored_at=now()))
        stored = self.get(key)
        assert stored
        return stored.json


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()

"""The uploaded TensorFlows. Each keeps its blob stored, and goes only while no unfinished build needs it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, exists, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from tffarm.errors import AccessError, ConflictError, NotFoundError
from tffarm.farm.db import ledger
from tffarm.farm.db.database import Database, unless_out_of_room
from tffarm.farm.db.models import UPLOAD_OF_BUILD, BuildRow, UploadRow, now
from tffarm.results import State
from tffarm.targets.uploads.facts import StoredUpload

_UNFINISHED = BuildRow.state.in_([State.QUEUED, State.RUNNING])
IS_NEEDED = exists().where(_UNFINISHED, UploadRow.id == UPLOAD_OF_BUILD)

# One request looks its upload up several times, and need write only once.
_PRECISION_OF_USE = timedelta(seconds=1)


def add(database: Database, upload: StoredUpload) -> None:
    """Record an upload whose blob has just been stored, unless somebody has recorded its id meanwhile."""
    with suppress(IntegrityError), database.begin() as session:
        ledger.claim(session, [upload.sha256])
        session.add(UploadRow(**dict(upload) | {"facts": upload.facts.model_dump(mode="json")}))


def use(database: Database, upload_id: str) -> StoredUpload:
    """Return an upload, and delay its eviction."""
    with database() as session:
        upload = _find(session, upload_id)
    if now() - upload.used_at > _PRECISION_OF_USE:
        with unless_out_of_room(), database.begin() as session:
            session.execute(update(UploadRow).where(UploadRow.id == upload_id).values(used_at=now()))
    return upload


def every(database: Database) -> Sequence[StoredUpload]:
    """Return the uploads, newest first."""
    with database() as session:
        return list(map(_upload, session.scalars(select(UploadRow).order_by(UploadRow.created_at.desc()))))


def remove(database: Database, upload_id: str, caller: str, *, is_admin: bool) -> StoredUpload:
    with database.begin() as session:
        upload = _find(session, upload_id)
        if not is_admin and upload.uploader != caller:
            raise AccessError(f"Only {upload.uploader}, who uploaded that TensorFlow, or an admin can remove it.")
        if not _forget(session, UploadRow.id == upload_id):
            raise ConflictError("A queued or running build needs that TensorFlow. Wait for it, or cancel it.")
    return upload


def evict(database: Database, upload_id: str, used_at: datetime) -> bool:
    """Forget an upload. Return False if it has been used since `used_at`."""
    with database.begin() as session:
        return _forget(session, UploadRow.id == upload_id, UploadRow.used_at <= used_at)


def _forget(session: Session, *which: ColumnElement[bool]) -> bool:
    return session.scalar(delete(UploadRow).where(*which, ~IS_NEEDED).returning(UploadRow.id)) is not None


def _find(session: Session, upload_id: str) -> StoredUpload:
    row = session.get(UploadRow, upload_id)
    if row is None:
        raise NotFoundError(
            f"There is no uploaded TensorFlow {upload_id[:64]!r}. If it was evicted or removed, upload it again."
        )
    return _upload(row)


def _upload(row: UploadRow) -> StoredUpload:
    return StoredUpload.model_validate(row, from_attributes=True)

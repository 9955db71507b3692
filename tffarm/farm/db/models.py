"""The tables. A change here needs a migration."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, CheckConstraint, DateTime, Dialect, ForeignKey, Index, Integer, MetaData, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship
from sqlalchemy.types import Text, TypeDecorator

from tffarm.results import State

LIVE = text("state IN ('queued', 'running', 'succeeded') AND evicted_at IS NULL")
"""Selects the builds that a request with the same key can share."""

_NOT_GIVEN_UP = text("state IN ('queued', 'running', 'succeeded') AND wheel_version IS NOT NULL")
_UNREVOKED = text("revoked_at IS NULL")

# SQLite numbers rows by itself only in a column of type INTEGER.
_Serial = BigInteger().with_variant(Integer(), "sqlite")


def now() -> datetime:
    return datetime.now(UTC)


class Utc(TypeDecorator[datetime]):
    """A time that is always read back in UTC. SQLite forgets time zones, and PostgreSQL answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ck": "ck_%(table_name)s_%(constraint_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: Text,
        datetime: Utc,
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON,
    }


class BuildRow(Base):
    """One build of a cache key, or one re-check of it. Whoever asks for that key while the build is live shares it."""

    __tablename__ = "builds"
    __table_args__ = (
        Index("ix_builds_live_key", "key", "checker", unique=True, sqlite_where=LIVE, postgresql_where=LIVE),
        Index(None, "wheel_version", unique=True, sqlite_where=_NOT_GIVEN_UP, postgresql_where=_NOT_GIVEN_UP),
        Index(None, "state", "queue"),
        Index(None, "created_at", "id"),
        Index(None, "submitter", "started_at"),
        Index(None, "submitter", "state"),
        Index(None, "state", "evicted_at", "used_at"),
        Index(None, "state", "kind", "seconds"),
        CheckConstraint(f"state IN {tuple(map(str, State))}", name="state"),
        CheckConstraint("(state = 'running') = (lease_expires_at IS NOT NULL)", name="running_has_lease"),
        CheckConstraint("(state = 'failed') = (failure IS NOT NULL)", name="failed_has_failure"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str]
    """The plan's key, or that of a build that is private to one submitter."""
    checker: Mapped[int] = mapped_column(server_default="0")
    """The reports are by this revision of the link checker, or by a newer one."""
    state: Mapped[str]
    queue: Mapped[str]
    submitter: Mapped[str]
    """Whose quota it counts against while it is queued, and for whom it was scheduled once it has started."""

    kind: Mapped[str]
    tensorflow: Mapped[str]
    platform: Mapped[str]
    cuda: Mapped[str | None]
    sources: Mapped[str | None]
    target: Mapped[dict[str, Any]]
    plan: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    request: Mapped[dict[str, Any] | None]
    """The record of the request that started the build, with its `origin`."""
    wheel_version: Mapped[str | None]
    """The name, version and platform that a wheel was the first to take."""

    attempt: Mapped[int] = mapped_column(default=0)
    """The number of claims so far. Only the worker that holds the latest may write to the build."""
    failed_attempts: Mapped[int] = mapped_column(default=0)
    worker: Mapped[str | None]
    lease_expires_at: Mapped[datetime | None]
    not_before: Mapped[datetime | None]

    failure: Mapped[dict[str, Any] | None]
    warnings: Mapped[list[Any]]
    """The warnings that the worker found. Those of planning belong to each submission."""
    steps: Mapped[list[Any]] = mapped_column(default=list)
    provenance: Mapped[dict[str, Any]] = mapped_column(default=dict)
    attachments: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))
    """The name, digest and size of each output that is no binary, and so has no link check."""

    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]
    seconds: Mapped[float | None]
    """The duration of the last attempt."""
    used_at: Mapped[datetime] = mapped_column(default=now)
    pinned: Mapped[bool] = mapped_column(default=False)
    evicted_at: Mapped[datetime | None]

    artifacts: Mapped[list["ArtifactRow"]] = relationship(order_by="ArtifactRow.position", lazy="selectin")


UPLOAD_OF_BUILD = BuildRow.target["upload"].as_string()
IS_AGAINST_UPLOAD = UPLOAD_OF_BUILD.is_not(None)


class SubmissionRow(Base):
    """Who asked for a build, and when."""

    __tablename__ = "submissions"
    __table_args__ = (Index(None, "created_at", "cached"), Index(None, "build_id", "submitter", "id"))

    id: Mapped[int] = mapped_column(_Serial, primary_key=True)
    build_id: Mapped[str] = mapped_column(ForeignKey("builds.id"))
    submitter: Mapped[str]
    cached: Mapped[bool]
    warnings: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))
    """The warnings that planning gave this request."""
    request: Mapped[dict[str, Any] | None]
    """The record of this request, or None if it is the build's own, as most are."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    cancelled_at: Mapped[datetime | None]


class ArtifactRow(Base):
    __tablename__ = "artifacts"

    build_id: Mapped[str] = mapped_column(ForeignKey("builds.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int]
    sha256: Mapped[str] = mapped_column(index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    link_check: Mapped[dict[str, Any]]


class BlobRow(Base):
    __tablename__ = "blobs"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int] = mapped_column(BigInteger)
    crc32: Mapped[int] = mapped_column(BigInteger)
    """Large downloads are checked against this checksum, which is many times quicker than their digest."""
    reserved_until: Mapped[datetime | None]
    """Until then the blob is kept for a build that does not use it yet."""
    read_until: Mapped[datetime | None]
    """Until then the blob is kept for a download."""


class BlobUseRow(Base):
    """A blob that is an input or an artifact of a build, and is kept while that build is live."""

    __tablename__ = "blob_uses"

    build_id: Mapped[str] = mapped_column(ForeignKey("builds.id"), primary_key=True)
    sha256: Mapped[str] = mapped_column(primary_key=True, index=True)


class UploadRow(Base):
    """An uploaded TensorFlow."""

    __tablename__ = "uploads"

    id: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    unpacked_size: Mapped[int] = mapped_column(BigInteger)
    facts: Mapped[dict[str, Any]]
    uploader: Mapped[str]
    created_at: Mapped[datetime]
    used_at: Mapped[datetime]


class ObjectRow(Base):
    """An entry of the object cache."""

    __tablename__ = "objects"

    key: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    used_at: Mapped[datetime]


class LogChunkRow(Base):
    __tablename__ = "log_chunks"
    # Readers go by the id, and SQLite would otherwise use the ids of deleted rows again.
    __table_args__ = (Index(None, "build_id", "id"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(_Serial, primary_key=True)
    build_id: Mapped[str] = mapped_column(ForeignKey("builds.id"))
    text: Mapped[str]


class WorkerRow(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    sandbox: Mapped[str]
    queues: Mapped[list[Any]]
    cuda_images: Mapped[dict[str, Any]]
    alive_until: Mapped[datetime]


class TokenRow(Base):
    __tablename__ = "tokens"
    __table_args__ = (Index(None, "name", unique=True, sqlite_where=_UNREVOKED, postgresql_where=_UNREVOKED),)

    sha256: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    scope: Mapped[str]
    created_at: Mapped[datetime]
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]


class MetadataRow(Base):
    """An entry of the metadata cache: what `2.19`, `auto` or a list of packages resolved to."""

    __tablename__ = "answers"

    question_sha256: Mapped[str] = mapped_column(primary_key=True)
    json: Mapped[str]
    stored_at: Mapped[datetime]

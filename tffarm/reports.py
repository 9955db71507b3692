"""What the farm answers its operators. docs/operations.md describes each."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ByteSize


class Scope(StrEnum):
    """Each includes those before it."""

    READ = "read"
    BUILD = "build"
    ADMIN = "admin"

    def includes(self, other: str) -> bool:
        order = list(Scope)
        return order.index(self) >= order.index(Scope(other))


class Token(BaseModel, frozen=True):
    name: str
    scope: Scope
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class NewToken(Token, frozen=True):
    secret: str
    """Given this once: the farm keeps only its digest."""


class TokenList(BaseModel, frozen=True):
    tokens: list[Token]


class Collection(BaseModel, frozen=True):
    dry_run: bool
    evicted: list[str]
    """The ids of the builds, the least recently used first."""
    freed_bytes: int
    stored_bytes: int
    """What is left."""


class LostBlob(BaseModel, frozen=True):
    sha256: str
    fault: Literal["missing", "damaged"]
    builds: list[str]
    """Those that are retired for it. None is for a lost source tree."""


class Verification(BaseModel, frozen=True):
    dry_run: bool
    checked_blobs: int
    checked_bytes: int
    lost: list[LostBlob]
    next: str | None
    """The `after` that carries on."""


class Readiness(BaseModel, frozen=True):
    database: bool
    storage: bool
    broker: bool
    workers: int
    full: list[Literal["database", "storage"]] = []
    """The parts whose disk has no room. They still answer what they hold."""


def readable_size(count: int) -> str:
    return ByteSize(count).human_readable(separator=" ")

"""A cache of metadata from package indexes, so that a repeated lookup needs no network."""

import hashlib
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Protocol, TypeVar

from pydantic import BaseModel

from tffarm.disk.atomic import replace_text
from tffarm.errors import UnavailableError

Value = TypeVar("Value", bound=BaseModel)


@dataclass(frozen=True)
class Entry:
    json: str
    stored_at: datetime

    def is_younger_than(self, age: timedelta | None) -> bool:
        """Return whether the entry is still fresh. With an `age` of None, it never expires."""
        return age is None or datetime.now(UTC) - self.stored_at < age


class MetadataCache(Protocol):
    """A store of JSON documents by key, which remembers when each was stored."""

    def get(self, key: str) -> Entry | None: ...

    def put(self, key: str, json: str) -> None: ...


_in_flight: dict[tuple[MetadataCache, str], Future[str]] = {}


def get_or_fetch(
    cache: MetadataCache, key: str, model: type[Value], fetch: Callable[[], Value], *, max_age: timedelta | None
) -> Value:
    """Return the cached value, or fetch and store a new one if it is missing or older than `max_age`.

    If the index is unavailable, the stale value is returned. Threads that want the same key at once share one fetch, so
    that the index is not flooded; those that have a stale value return it without waiting.
    """
    stored = cache.get(key)
    if stored and stored.is_younger_than(max_age):
        return model.model_validate_json(stored.json)
    ours: Future[str] = Future()
    shared = _in_flight.setdefault((cache, key), ours)
    if shared is ours:
        try:
            ours.set_result(_refresh(cache, key, fetch, max_age))
        except BaseException as error:
            ours.set_exception(error)
        finally:
            del _in_flight[cache, key]
    elif stored:
        return model.model_validate_json(stored.json)
    return model.model_validate_json(shared.result())


def _refresh(cache: MetadataCache, key: str, fetch: Callable[[], BaseModel], max_age: timedelta | None) -> str:
    stored = cache.get(key)
    if stored and stored.is_younger_than(max_age):
        return stored.json
    try:
        json = fetch().model_dump_json()
    except UnavailableError:
        if stored is None:
            raise
        # Store the stale value again, so that later requests do not each wait for the same time-out.
        json = stored.json
    cache.put(key, json)
    return json


class FolderMetadataCache:
    """A metadata cache with one file for each key, for commands that run without a farm's database."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> Entry | None:
        path = self._path(key)
        if not path.exists():
            return None
        return Entry(path.read_text("utf-8"), datetime.fromtimestamp(path.stat().st_mtime, UTC))

    def put(self, key: str, json: str) -> None:
        replace_text(self._path(key), json, mode=0o600)

    def _path(self, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"

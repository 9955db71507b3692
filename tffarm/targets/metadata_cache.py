"""Answers from package indexes, kept so that asking again needs no network."""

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

Answer = TypeVar("Answer", bound=BaseModel)


@dataclass(frozen=True)
class Entry:
    json: str
    stored_at: datetime

    def is_younger_than(self, age: timedelta | None) -> bool:
        return age is None or datetime.now(UTC) - self.stored_at < age


class MetadataCache(Protocol):
    def get(self, question: str) -> Entry | None: ...

    def put(self, question: str, json: str) -> None: ...


_being_asked: dict[tuple[MetadataCache, str], Future[str]] = {}


def get_or_fetch(
    answers: MetadataCache, question: str, kind: type[Answer], ask: Callable[[], Answer], *, max_age: timedelta | None
) -> Answer:
    """The stored answer, or a new one if it is older than `max_age`. While asking fails, the stored one stands.

    Threads that have the same question at once share one asking, which spares the index a flood.
    """
    stored = answers.get(question)
    if stored and stored.is_younger_than(max_age):
        return kind.model_validate_json(stored.json)
    ours: Future[str] = Future()
    asking = _being_asked.setdefault((answers, question), ours)
    if asking is ours:
        try:
            ours.set_result(_renew(answers, question, ask, max_age))
        except BaseException as error:
            ours.set_exception(error)
        finally:
            del _being_asked[answers, question]
    elif stored:
        return kind.model_validate_json(stored.json)
    return kind.model_validate_json(asking.result())


def _renew(answers: MetadataCache, question: str, ask: Callable[[], BaseModel], max_age: timedelta | None) -> str:
    stored = answers.get(question)
    if stored and stored.is_younger_than(max_age):
        return stored.json
    try:
        json = ask().model_dump_json()
    except UnavailableError:
        if stored is None:
            raise
        # Storing it again spares the requests that follow from each waiting for the same time-out.
        json = stored.json
    answers.put(question, json)
    return json


class FolderMetadataCache:
    """For commands that run without a farm's database."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, question: str) -> Entry | None:
        path = self._path(question)
        if not path.exists():
            return None
        return Entry(path.read_text("utf-8"), datetime.fromtimestamp(path.stat().st_mtime, UTC))

    def put(self, question: str, json: str) -> None:
        replace_text(self._path(question), json, mode=0o600)

    def _path(self, question: str) -> Path:
        return self._folder / f"{hashlib.sha256(question.encode()).hexdigest()}.json"

"""A service's own log: lines of text or of JSON, each with the build that it is about."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

_build_id: ContextVar[str | None] = ContextVar("build_id", default=None)


def start_logging(level: int | str, *, as_json: bool) -> None:
    """Other libraries log only their warnings."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for name in ("tffarm", "tffarm_api", "tffarm_worker"):
        logging.getLogger(name).setLevel(level)


@contextmanager
def about_build(build_id: str) -> Iterator[None]:
    """For all that this thread logs meanwhile. One line names its build with `extra={"build_id": ...}`."""
    before = _build_id.set(build_id)
    try:
        yield
    finally:
        _build_id.reset(before)


def _build_of(record: logging.LogRecord) -> str | None:
    return getattr(record, "build_id", _build_id.get())


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        about = f"build {build_id}: " if (build_id := _build_of(record)) else ""
        return f"{self.formatTime(record)} {record.levelname} {about}{super().format(record)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "build_id": _build_of(record),
            "message": record.getMessage(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in fields.items() if value is not None})

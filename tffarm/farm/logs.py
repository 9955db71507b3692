"""The log of the API or of a worker, as text or as JSON. Each line names the build that it is about."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

_build_id: ContextVar[str | None] = ContextVar("build_id", default=None)


def start_logging(level: int | str, *, as_json: bool) -> None:
    """Log to standard error. `level` applies to tffarm's loggers, and libraries log only warnings and errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for name in ("tffarm", "tffarm_api", "tffarm_worker"):
        logging.getLogger(name).setLevel(level)


@contextmanager
def about_build(build_id: str) -> Iterator[None]:
    """Name this build in all that the thread logs in the block. For a single line, use `extra={"build_id": ...}`."""
    before = _build_id.set(build_id)
    try:
        yield
    finally:
        _build_id.reset(before)


def _build_of(record: logging.LogRecord) -> str | None:
    return getattr(record, "build_id", _build_id.get())


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        build_id = _build_of(record)
        about = f"build {build_id}: " if build_id else ""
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

"""Waiting out a short outage of the farm, such as a restart."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from tffarm.errors import UnavailableError

OUTAGE_STATUSES = (502, 503, 504)

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3

Answer = TypeVar("Answer")


class OutageError(UnavailableError):
    """The farm did not answer, or a proxy or the farm itself said that it cannot for now."""

    def __init__(self, message: str, *, is_from_the_farm: bool = False) -> None:
        super().__init__(message)
        self.is_from_the_farm = is_from_the_farm


def retry_with_backoff(ask: Callable[[], Answer], seconds: float, *, retry_farm_errors: bool = True) -> Answer:
    """Ask until there is an answer, for that long after the first failure.

    Without `also_refusals`, the farm's own 503 is raised at once: it names a cause, such as the package index.
    """
    deadline, pause = None, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return ask()
        except OutageError as error:
            if seconds <= 0 or (error.is_from_the_farm and not retry_farm_errors):
                raise
            if deadline is None:
                deadline = time.monotonic() + seconds
                logging.getLogger(__name__).warning("%s. Trying again for %g s.", str(error).rstrip("."), seconds)
            if time.monotonic() >= deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

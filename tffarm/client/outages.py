"""Retrying requests during a short outage of the farm, such as a restart."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from tffarm.errors import UnavailableError

OUTAGE_STATUSES = (502, 503, 504)

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3

Result = TypeVar("Result")


class OutageError(UnavailableError):
    """The farm could not be reached, or it or a proxy answered that it is temporarily unavailable."""

    def __init__(self, message: str, *, is_from_the_farm: bool = False) -> None:
        super().__init__(message)
        self.is_from_the_farm = is_from_the_farm


def retry_with_backoff(call: Callable[[], Result], seconds: float, *, retry_farm_errors: bool = True) -> Result:
    """Return the result of `call`, retrying an `OutageError` with exponential backoff for `seconds` after the first.

    Without `retry_farm_errors`, a 503 from the farm itself is raised at once, since it names a cause such as an
    unreachable package index.
    """
    deadline, pause = None, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return call()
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

"""The dispatcher, which decides when a worker claims a build. It is the only code that starts one."""

import logging
from collections.abc import Callable, Sequence
from threading import Condition, Event, Lock

from tffarm.farm.db.attempts import Attempt
from tffarm.farm.db.database import DATABASE_ERRORS, cause_of

POLL_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Dispatcher:
    """Fills a fixed number of slots with builds from a group of queues.

    A worker has one dispatcher for builds of TensorFlow itself and one for all others, so neither waits for the other.

    `claim` takes the next ready build of some queues in the database. `submit` hands a claimed build to the Celery
    pool, with a function to call when its task ends. `takes_builds` is false while the worker is unhealthy or draining.
    """

    def __init__(
        self,
        queues: Sequence[str],
        slots: int,
        *,
        claim: Callable[[Sequence[str]], Attempt | None],
        submit: Callable[[Attempt, Callable[[], None]], None],
        takes_builds: Callable[[], bool],
    ) -> None:
        self.queues = queues
        self._slots = slots
        self._claim = claim
        self._submit = submit
        self._takes_builds = takes_builds
        self._claim_lock = Lock()
        self._changed = Condition()
        self._running = 0
        self._is_claiming = False
        self._last_claim_failed = False
        self._woken = Event()

    @property
    def wants_messages(self) -> bool:
        """Whether a message from the broker could start a build now. If not, messages are left to other workers."""
        return self._can_start and not self._last_claim_failed

    def on_message(self) -> bool:
        """Start the next ready build, if there is one. Return False if the message should go back to the broker."""
        return self._start_next() or self.wants_messages

    def wake(self) -> None:
        """Have `poll` look for builds now."""
        self._woken.set()

    def poll(self, stop: Event) -> None:
        """Fill the free slots whenever a build ends, and every second, until `stop` is set.

        This starts the builds that no message announces: the broker is down, or the build was queued again.
        """
        while not stop.is_set():
            self._woken.wait(POLL_SECONDS)
            self._woken.clear()
            try:
                while self._start_next():
                    pass
            except Exception:
                logger.exception("Cannot start a build.")

    def wait_until_idle(self, timeout: float | None = None) -> bool:
        """Wait until no build is running or being claimed. Return False if the time ran out."""
        with self._changed:
            return self._changed.wait_for(lambda: not (self._running or self._is_claiming), timeout)

    @property
    def _can_start(self) -> bool:
        return self._running < self._slots and self._takes_builds()

    def _start_next(self) -> bool:
        """Claim the next ready build and submit it, if a slot is free. Return whether a build was started."""
        with self._claim_lock:
            with self._changed:
                if not self._can_start:
                    return False
                self._is_claiming = True
            attempt = self._try_to_claim()
            with self._changed:
                self._is_claiming = False
                if attempt:
                    self._running += 1
                self._changed.notify_all()
        if attempt:
            self._submit(attempt, self._free_slot)
        return attempt is not None

    def _try_to_claim(self) -> Attempt | None:
        try:
            attempt = self._claim(self.queues)
        except Exception as error:
            if not self._last_claim_failed:
                is_outage = isinstance(error, DATABASE_ERRORS)
                logger.warning("Cannot use the database: %s", cause_of(error), exc_info=not is_outage)
            self._last_claim_failed = True
            return None
        self._last_claim_failed = False
        return attempt

    def _free_slot(self) -> None:
        with self._changed:
            self._running -= 1
            self._changed.notify_all()
        self._woken.set()

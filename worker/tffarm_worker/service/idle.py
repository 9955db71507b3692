"""Jobs that builds leave for the worker's idle time, such as precompiling a header."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from queue import Empty, SimpleQueue
from threading import Event

from tffarm.model.plan import Plan
from tffarm_worker.context.build import BuildContext

_POLL_SECONDS = 1

IdleJob = Callable[[BuildContext], object]

logger = logging.getLogger(__name__)


class IdleJobs:
    """A queue of jobs that only make later builds faster. They are not builds, and are lost when the worker stops."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Plan, IdleJob]] = SimpleQueue()

    def add(self, plan: Plan, job: IdleJob) -> None:
        self._jobs.put((plan, job))

    def run(
        self,
        open_context: Callable[[Plan], AbstractContextManager[BuildContext]],
        wait_until_idle: Callable[[], object],
        stop: Event,
    ) -> None:
        """Run the jobs one at a time, each in a context for the plan that left it, until `stop` is set."""
        while not stop.is_set():
            try:
                plan, job = self._jobs.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            wait_until_idle()
            try:
                with open_context(plan) as context:
                    job(context)
            except Exception as error:
                logger.log(logging.DEBUG if stop.is_set() else logging.WARNING, "An idle-time job failed: %r", error)

"""The Celery task that runs every build, and the Celery worker whose pool runs that task."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

from celery.concurrency.base import BasePool, apply_target
from celery.signals import after_task_publish
from celery.worker.request import Request
from kombu import Message

from tffarm.farm.db.attempts import Attempt
from tffarm.farm.db.database import DATABASE_ERRORS, cause_of
from tffarm.farm.logs import about_build
from tffarm.farm.queue import TASK
from tffarm_worker.service.consumer import BuildConsumer, consumer_app
from tffarm_worker.service.dispatcher import Dispatcher

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Claim:
    attempt: Attempt
    on_end: Callable[[], None]


class _DaemonThreadPool(BasePool):
    """A Celery pool whose threads do not keep the process alive.

    Python joins the threads of Celery's own pool at exit, so a build that hangs in a download would hold up a stop.
    """

    def on_start(self) -> None:
        self._calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        for _ in range(self.limit):
            Thread(target=self._run_calls, name="build", daemon=True).start()

    def on_apply(self, *arguments: Any, **options: Any) -> None:
        self._calls.put(partial(apply_target, *arguments, **options))

    def _run_calls(self) -> None:
        while True:
            try:
                self._calls.get()()
            except Exception:
                logger.exception("Celery could not run a task.")


class CeleryWorker:
    """A Celery worker inside this process, with a pool of threads and the one task `tffarm.build`.

    The database decides which build goes next, so a message in the broker cannot name the build. The task's request
    is therefore made here, once a build is claimed. That needs no broker, so builds also start while Redis is down.
    """

    def __init__(self, broker_url: str, name: str, threads: int, run: Callable[[Attempt], None]) -> None:
        self._app = consumer_app(broker_url)
        # The pool's threads look tasks up in the default app.
        self._app.set_default()
        self._claims: dict[tuple[str, int], _Claim] = {}

        @self._app.task(name=TASK, shared=False, lazy=False)
        def build(build_id: str, attempt: int) -> None:
            claim = self._claims.pop((build_id, attempt))
            with about_build(build_id):
                try:
                    logger.info("Started on %s, attempt %d.", name, attempt)
                    run(claim.attempt)
                except DATABASE_ERRORS as error:
                    logger.warning("Cannot use the database: %s", cause_of(error))
                finally:
                    claim.on_end()

        self._dispatchers: list[Dispatcher] = []
        self._controller: Any = self._app.WorkController(
            hostname=name,
            pool_cls=_DaemonThreadPool,
            concurrency=threads,
            consumer_cls=BuildConsumer,
            use_eventloop=False,
            dispatchers=self._dispatchers,
        )

    def start(self, dispatchers: list[Dispatcher]) -> None:
        """Start the pool, and consume the messages of these dispatchers' queues in the background."""
        self._dispatchers.extend(dispatchers)
        if self._app.conf.broker_url.startswith("memory"):
            after_task_publish.connect(self._wake_dispatchers)
        # `WorkController.start` would shut the pool down if the consumer failed, and builds must not depend on it.
        self._controller.pool.start()
        Thread(target=self._controller.consumer.start, name="celery", daemon=True).start()

    def submit(self, attempt: Attempt, on_end: Callable[[], None]) -> None:
        """Run the task for a claimed build in the pool. `on_end` is called when it ends, however it does."""
        self._claims[attempt.build_id, attempt.number] = _Claim(attempt, on_end)
        arguments = {"build_id": attempt.build_id, "attempt": attempt.number}
        call = self._app.amqp.as_task_v2(f"{attempt.build_id}-{attempt.number}", TASK, kwargs=arguments)
        message = Message(headers=call.headers, delivery_info={"routing_key": attempt.queue})
        request = Request(message, body=call.body, decoded=True, app=self._app, hostname=self._controller.hostname)
        self._controller.process_task(request)

    def _wake_dispatchers(self, **message: object) -> None:
        for dispatcher in self._dispatchers:
            dispatcher.wake()

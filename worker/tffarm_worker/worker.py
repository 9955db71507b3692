"""A worker: Celery's threads claim builds and run them, and a janitor keeps the farm's books."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from threading import Condition, Event, Semaphore, Thread
from uuid import uuid4

from sqlalchemy.exc import OperationalError

from tffarm.builds import attempts, workers
from tffarm.farm import Farm
from tffarm.plan import SOURCE_QUEUE, Plan, queue_name
from tffarm.queue import TASK
from tffarm.targets.index import Index
from tffarm.targets.platforms import Platform
from tffarm.tools import Tools
from tffarm_worker.failures import WorkerLeavingError
from tffarm_worker.journal import Journal
from tffarm_worker.running import run_attempt
from tffarm_worker.sandboxes.choice import box_spec, choose_sandbox
from tffarm_worker.sandboxes.images import find_cuda_images
from tffarm_worker.workshop import Workshop

_SECONDS_BETWEEN_ROUNDS = 2

Chore = Callable[[Workshop], object]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Lane:
    """Queues that share a number of places, and a time limit."""

    queues: list[str]
    places: Semaphore
    seconds: float


class Worker:
    """Works in the background for as long as its `with` block lasts."""

    def __init__(self, farm: Farm, *, is_passing: bool = False) -> None:
        """A passing worker serves one command, so it prepares nothing for later builds."""
        # The sandbox's user must be able to read the tools folder.
        os.umask(0o022)
        self._farm = farm
        self._settings = settings = farm.settings
        self._is_passing = is_passing
        self._lease = timedelta(seconds=settings.lease_seconds)
        self._tools = Tools(settings.tools_dir)
        self._tools.root.mkdir(parents=True, exist_ok=True)
        self._tools.root.chmod(0o755)
        self._index = Index(settings.index_url)
        self._scratch = settings.data_dir.resolve() / "scratch"
        self._scratch.mkdir(exist_ok=True)
        name = f"{socket.gethostname()}-{uuid4().hex[:8]}"
        self._sandbox = choose_sandbox(settings, self._tools, self._scratch, name)
        images = find_cuda_images(settings, self._sandbox)
        queues = [queue_name(platform) for platform in settings.platforms]
        queues += [queue_name(Platform.LINUX_X86_64, image.id) for image in images.values()]
        self._ops = _Lane(queues, Semaphore(settings.concurrency), settings.build_seconds)
        self._lanes = [self._ops]
        if settings.source_concurrency:
            self._lanes.append(
                _Lane([SOURCE_QUEUE], Semaphore(settings.source_concurrency), settings.source_build_seconds)
            )
        served = [queue for lane in self._lanes for queue in lane.queues]
        self._offer = workers.Offer(name=name, sandbox=self._sandbox.name, queues=served, cuda_images=images)
        self._leaving = Event()
        self._changed = Condition()
        self._journals: set[Journal] = set()
        self._chores: SimpleQueue[tuple[Plan, Chore]] = SimpleQueue()

    def __enter__(self) -> "Worker":
        workers.announce(self._farm.database, self._offer, self._lease)
        app = self._farm.celery
        # The pool's threads look tasks up in the default app.
        app.set_default()

        @app.task(name=TASK, shared=False, lazy=False)
        def build() -> None:
            self._work(self._ops)

        self._celery = app.WorkController(
            hostname=self._offer.name,
            pool_cls="threads",
            concurrency=self._settings.concurrency,
            queues=self._ops.queues,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        self._janitor = Thread(target=self._keep_books, name="janitor", daemon=True)
        self._janitor.start()
        Thread(target=self._celery.start, name="celery", daemon=True).start()
        Thread(target=self._do_chores, name="chores", daemon=True).start()
        self._stand_by()
        return self

    def __exit__(self, *error: object) -> None:
        """Builds under way go back to the queue."""
        with self._changed:
            self._leaving.set()
            journals = list(self._journals)
        for journal in journals:
            journal.stop(WorkerLeavingError())
        with self._changed:
            self._changed.wait_for(lambda: not self._journals, timeout=self._settings.lease_seconds)
        self._janitor.join()
        self._sandbox.close()
        workers.withdraw(self._farm.database, self._offer.name)

    def _work(self, lane: _Lane) -> None:
        """The Celery task. Its message names no build, so it does not matter if one comes twice."""
        if lane.places.acquire(blocking=False):
            try:
                self._empty(lane)
            finally:
                lane.places.release()

    def _empty(self, lane: _Lane) -> None:
        while not self._leaving.is_set():
            attempt = attempts.claim_next(self._farm.database, lane.queues, self._offer.name, self._lease)
            if attempt is None:
                return
            logger.info("Build %s started, attempt %d.", attempt.build_id, attempt.number)
            with self._journal() as journal:
                run_attempt(
                    attempt, journal, self._settings, lane.seconds, partial(self._workshop, attempt.build_id, journal)
                )
            self._stand_by()

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        journal = Journal(sandbox=self._sandbox.name, max_log_size=self._settings.max_log_size)
        with self._changed:
            self._journals.add(journal)
            if self._leaving.is_set():
                journal.stop(WorkerLeavingError())
        try:
            yield journal
        finally:
            with self._changed:
                self._journals.remove(journal)
                self._changed.notify_all()

    @contextmanager
    def _workshop(self, label: str, journal: Journal, plan: Plan) -> Iterator[Workshop]:
        with TemporaryDirectory(prefix=f"{label}-", dir=self._scratch) as scratch:
            yield Workshop(
                label=label,
                plan=plan,
                journal=journal,
                scratch=Path(scratch),
                settings=self._settings,
                tools=self._tools,
                index=self._index,
                blobs=self._farm.blobs,
                sandbox=self._sandbox,
                later=lambda chore: self._chores.put((plan, chore)),
            )

    def _stand_by(self) -> None:
        if not (self._is_passing or self._leaving.is_set()):
            self._sandbox.stand_by(box_spec(self._settings))

    def _do_chores(self) -> None:
        while not (self._is_passing or self._leaving.is_set()):
            try:
                plan, chore = self._chores.get(timeout=_SECONDS_BETWEEN_ROUNDS)
            except Empty:
                continue
            with self._changed:
                self._changed.wait_for(lambda: not self._journals)
            try:
                with self._journal() as journal, self._workshop("chore", journal, plan) as shop:
                    chore(shop)
            except Exception as error:
                logger.log(logging.DEBUG if self._leaving.is_set() else logging.WARNING, "A chore failed: %r", error)

    def _keep_books(self) -> None:
        database = self._farm.database
        while not self._leaving.wait(min(_SECONDS_BETWEEN_ROUNDS, self._settings.lease_seconds / 4)):
            try:
                workers.announce(database, self._offer, self._lease)
                attempts.reclaim_abandoned(database, self._settings.max_attempts)
                for lane in self._lanes:
                    if attempts.has_queued(database, lane.queues):
                        Thread(target=self._work, args=(lane,), name="build", daemon=True).start()
            except OperationalError as error:
                logger.warning("The database is not answering: %s", error.orig)

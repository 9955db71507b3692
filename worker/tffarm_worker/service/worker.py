"""A worker: it claims builds when Celery says that there are some, and looks for itself in case a message is lost."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from threading import Condition, Event, Semaphore, Thread
from uuid import uuid4

from tffarm.disk.tools import SECONDS_SAFE_FROM_EVICTION
from tffarm.errors import UnavailableError
from tffarm.farm.db import attempts, scheduling, workers
from tffarm.farm.db.database import DATABASE_ERRORS, cause_of, unless_out_of_room
from tffarm.farm.instance import Farm
from tffarm.farm.logs import about_build
from tffarm.farm.maintenance import repeat
from tffarm.farm.queue import TASK
from tffarm.model.kinds import SOURCE_QUEUE
from tffarm.model.plan import Plan, queue_name
from tffarm.platforms import Platform
from tffarm.targets.index import Index
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import WorkerLeavingError
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.sandboxes.choice import choose_backend, sandbox_spec, shared_tools, try_out
from tffarm_worker.sandboxes.images import find_cuda_images
from tffarm_worker.service.attempt import run_attempt
from tffarm_worker.service.scratch import Scratch

_POLL_SECONDS = 1
_SECONDS_BETWEEN_BEATS = 5
_SECONDS_TO_HAND_BACK = 8

Chore = Callable[[BuildContext], object]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Lane:
    """Queues that share a number of places, and a time limit."""

    queues: list[str]
    places: Semaphore
    seconds: float


class Worker:
    """Works in the background for as long as its `with` block lasts."""

    def __init__(self, farm: Farm, *, is_ephemeral: bool = False) -> None:
        """A passing worker serves one command, so it prepares nothing for later builds."""
        # The sandbox's user must be able to read the tools folder.
        os.umask(0o022)
        self._farm = farm
        self._settings = settings = farm.settings
        self._is_ephemeral = is_ephemeral
        self._lease = timedelta(seconds=settings.lease_seconds)
        self._tools = shared_tools(settings)
        self._tools_in_use = {self._tools}
        self._index = Index(settings.index_url, self._tools)
        name = f"{socket.gethostname()}-{uuid4().hex[:8]}"
        self._scratch = Scratch(settings.data_dir.resolve() / "scratch", name)
        self._backend = choose_backend(settings, self._tools, self._scratch.path, name)
        images = find_cuda_images(settings, self._backend)
        queues = [queue_name(platform) for platform in settings.platforms]
        queues += [queue_name(Platform.LINUX_X86_64, image.id) for image in images.values()]
        self._ops = _Lane(queues, Semaphore(settings.concurrency), settings.build_seconds)
        sources = _Lane([SOURCE_QUEUE], Semaphore(settings.source_concurrency), settings.source_build_seconds)
        self._lanes = [self._ops, sources] if settings.source_concurrency else [self._ops]
        served = [queue for lane in self._lanes for queue in lane.queues]
        self._registration = workers.Registration(
            name=name, sandbox=self._backend.name, queues=served, cuda_images=images
        )
        self._is_fit = True
        self._draining = Event()
        self._leaving = Event()
        self._changed = Condition()
        self._journals: dict[Journal, _Lane | None] = {}
        self._chores: SimpleQueue[tuple[Plan, Chore]] = SimpleQueue()

    def __enter__(self) -> "Worker":
        # Both are done again shortly, and meanwhile the farm can answer hits.
        with unless_out_of_room():
            self._announce()
            self._reap_dead_workers()
        app = self._farm.celery
        # The pool's threads look tasks up in the default app.
        app.set_default()

        @app.task(name=TASK, shared=False, lazy=False)
        def build() -> None:
            self._work(self._ops)

        celery = app.WorkController(
            hostname=self._registration.name,
            pool_cls="threads",
            concurrency=self._settings.concurrency,
            queues=self._ops.queues,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        Thread(target=celery.start, name="celery", daemon=True).start()
        Thread(target=self._do_chores, name="chores", daemon=True).start()
        beat = min(_SECONDS_BETWEEN_BEATS, self._settings.lease_seconds / 4)
        self._announcer = repeat(self._announce, beat, self._leaving)
        repeat(self._keep_tools, SECONDS_SAFE_FROM_EVICTION / 10, self._leaving)
        repeat(self._look_for_builds, _POLL_SECONDS, self._draining)
        repeat(self._sweep_up, self._settings.lease_seconds / 2, self._draining)
        self._stand_by()
        return self

    def drain(self, hurry: Event) -> None:
        """Take no more builds, and give those under way `drain_seconds` to end."""
        self._draining.set()
        deadline = time.monotonic() + self._settings.drain_seconds
        if self._is_busy(*self._lanes):
            logger.info("Draining: builds under way have %g seconds to end.", self._settings.drain_seconds)
        while self._is_busy(*self._lanes) and time.monotonic() < deadline and not hurry.wait(0.05):
            pass

    def __exit__(self, *error: object) -> None:
        """Builds under way go back to the queue."""
        with self._changed:
            self._draining.set()
            self._leaving.set()
            journals = list(self._journals)
        for journal in journals:
            journal.stop(WorkerLeavingError())
        with self._changed:
            self._changed.wait_for(lambda: not self._journals, timeout=_SECONDS_TO_HAND_BACK)
        self._announcer.join()
        self._backend.close()
        with suppress(*DATABASE_ERRORS):
            workers.withdraw(self._farm.database, self._registration.name)
        self._scratch.close()

    @property
    def _takes_builds(self) -> bool:
        return self._is_fit and not self._draining.is_set()

    def _is_busy(self, *lanes: _Lane) -> bool:
        with self._changed:
            return any(lane in lanes for lane in self._journals.values())

    def _work(self, lane: _Lane) -> None:
        """The Celery task. Its message names no build, so it does not matter if one comes twice."""
        if not lane.places.acquire(blocking=False):
            return
        try:
            while self._run_next(lane):
                self._stand_by()
        except DATABASE_ERRORS as error:
            logger.warning("Cannot use the database: %s", cause_of(error))
        finally:
            lane.places.release()

    def _run_next(self, lane: _Lane) -> bool:
        # The journal comes first, so that a worker that is leaving waits for a claim that is being made.
        with self._journal(lane) as journal:
            if not self._takes_builds:
                return False
            attempt = attempts.claim_next(self._farm.database, lane.queues, self._registration.name, self._lease)
            if attempt is None:
                return False
            with about_build(attempt.build_id):
                logger.info("Started on %s, attempt %d.", self._registration.name, attempt.number)
                open_context = partial(self._build_context, attempt.build_id, journal)
                was_sound = run_attempt(attempt, journal, self._settings, lane.seconds, open_context)
        if not was_sound:
            self._check_fitness()
        return True

    @contextmanager
    def _journal(self, lane: _Lane | None) -> Iterator[Journal]:
        journal = Journal(sandbox=self._backend.name, max_log_size=self._settings.max_log_size)
        with self._changed:
            self._journals[journal] = lane
            if self._leaving.is_set():
                journal.stop(WorkerLeavingError())
        try:
            yield journal
        finally:
            with self._changed:
                del self._journals[journal]
                self._changed.notify_all()

    @contextmanager
    def _build_context(self, label: str, journal: Journal, plan: Plan) -> Iterator[BuildContext]:
        tools = shared_tools(self._settings)
        with ExitStack() as stack:
            self._tools_in_use.add(tools)
            stack.callback(self._tools_in_use.remove, tools)
            scratch = stack.enter_context(TemporaryDirectory(prefix=f"{label}-", dir=self._scratch.path))
            yield BuildContext(
                plan=plan,
                journal=journal,
                scratch=Path(scratch),
                settings=self._settings,
                tools=BuildTools(
                    folder=tools,
                    index=self._index,
                    conda_channel=self._settings.conda_channel,
                    backend=self._backend,
                    journal=journal,
                ),
                blobs=self._farm.blobs,
                sandboxes=Sandboxes(
                    backend=self._backend,
                    default_spec=sandbox_spec(self._settings, plan.cuda.image if plan.cuda else None),
                    label=label,
                    journal=journal,
                    scratch=Path(scratch),
                ),
                later=lambda chore: self._chores.put((plan, chore)),
            )

    def _stand_by(self) -> None:
        if self._takes_builds and not self._is_ephemeral:
            self._backend.stand_by(sandbox_spec(self._settings))

    def _do_chores(self) -> None:
        while not (self._is_ephemeral or self._draining.is_set()):
            try:
                plan, chore = self._chores.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            with self._changed:
                self._changed.wait_for(lambda: not self._is_busy(self._ops))
            try:
                with self._journal(None) as journal, self._build_context("chore", journal, plan) as context:
                    chore(context)
            except Exception as error:
                logger.log(logging.DEBUG if self._leaving.is_set() else logging.WARNING, "A chore failed: %r", error)

    def _announce(self) -> None:
        registration = self._registration if self._takes_builds else replace(self._registration, queues=[])
        workers.announce(self._farm.database, registration, self._lease)
        if self._is_fit:
            self._scratch.beat()

    def _keep_tools(self) -> None:
        for tools in list(self._tools_in_use):
            tools.touch_used()

    def _look_for_builds(self) -> None:
        if not self._is_fit:
            self._check_fitness()
        for lane in self._lanes:
            if scheduling.has_ready(self._farm.database, lane.queues):
                Thread(target=self._work, args=(lane,), name="build", daemon=True).start()

    def _check_fitness(self) -> None:
        """Without its store or its sandbox, a worker would otherwise use up the attempts of every queued build."""
        try:
            self._farm.blobs.backend.ping()
            try_out(self._backend, self._settings, self._tools)
        except (UnavailableError, OSError) as error:
            if self._is_fit:
                logger.error("This worker takes no builds until this is put right: %s", error)
            self._is_fit = False
        else:
            self._is_fit = True

    def _sweep_up(self) -> None:
        self._reap_dead_workers()
        if others := self._backend.owners() - {self._registration.name}:
            for worker in workers.gone_among(self._farm.database, others):
                self._backend.remove_sandboxes(worker)

    def _reap_dead_workers(self) -> None:
        """Workers that shared this data folder are known to be dead at once, without waiting for any lease."""
        for worker in self._scratch.dead_workers():
            self._backend.remove_sandboxes(worker)
            workers.withdraw(self._farm.database, worker)

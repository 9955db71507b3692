"""The worker, which assembles the other parts of this package, starts them and stops them.

A build goes from `consumer` (a message arrives) to `dispatcher` (a slot is free, so claim the next build) to `task`
(Celery's pool runs it) to `attempt` (run the recipe and publish the result).
"""

import logging
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from threading import Event, Thread
from uuid import uuid4

from tffarm.disk.tools import SECONDS_SAFE_FROM_EVICTION
from tffarm.farm.db import attempts, workers
from tffarm.farm.db.database import DATABASE_ERRORS, unless_out_of_room
from tffarm.farm.instance import Farm
from tffarm.farm.maintenance import repeat
from tffarm.model.kinds import SOURCE_QUEUE
from tffarm.model.plan import DOCKER_QUEUE, queue_name
from tffarm.platforms import Platform
from tffarm_worker.sandboxes.choice import choose_backend, sandbox_spec, shared_tools
from tffarm_worker.sandboxes.gpus import check_gpus
from tffarm_worker.sandboxes.images import are_current, find_cuda_images
from tffarm_worker.service.attempt import run_attempt
from tffarm_worker.service.contexts import Contexts
from tffarm_worker.service.dispatcher import Dispatcher
from tffarm_worker.service.health import Health
from tffarm_worker.service.idle import IdleJobs
from tffarm_worker.service.reaper import Reaper
from tffarm_worker.service.scratch import Scratch
from tffarm_worker.service.task import CeleryWorker

_SECONDS_BETWEEN_HEALTH_CHECKS = 1
_SECONDS_BETWEEN_HEARTBEATS = 5
_SECONDS_TO_HAND_BACK = 8

logger = logging.getLogger(__name__)


class Worker:
    """Runs builds in the background for as long as its `with` block lasts."""

    def __init__(self, farm: Farm) -> None:
        # The sandbox's user must be able to read the tools folder.
        os.umask(0o022)
        self._database = farm.database
        self._settings = settings = farm.settings
        self._name = name = f"{socket.gethostname()}-{uuid4().hex[:8]}"
        self._stopping = Event()

        tools = shared_tools(settings)
        self._scratch = Scratch(settings.data_dir.resolve() / "scratch", name)
        self._backend = choose_backend(settings, tools, self._scratch.path, name)
        self._images = images = find_cuda_images(settings, self._backend)
        queues = [queue_name(platform) for platform in settings.platforms]
        queues += [queue_name(Platform.LINUX_X86_64, image.id) for image in images.values()]
        if self._backend.name == "docker" and Platform.LINUX_X86_64 in settings.platforms:
            queues.append(DOCKER_QUEUE)
        for gpu in check_gpus(self._backend, settings):
            logger.info("The tests of CUDA builds get %s.", gpu)
        if settings.gpus:
            image_ids = [None, *(image.id for image in images.values())]
            queues += [queue_name(Platform.LINUX_X86_64, image, gpu=True) for image in image_ids]
        served = [*queues, SOURCE_QUEUE] if settings.source_concurrency else queues
        registration = workers.Registration(
            name=name, sandbox=self._backend.name, queues=served, cuda_images=images, has_gpu=bool(settings.gpus)
        )

        self._health = Health(farm, registration, self._backend, tools, self._scratch)
        self._reaper = Reaper(database=farm.database, backend=self._backend, scratch=self._scratch, own_name=name)
        self._idle_jobs = IdleJobs()
        self._contexts = Contexts(farm, self._backend, tools, self._scratch.path, self._idle_jobs)
        # Every slot has a thread, so a claimed build never waits in the pool.
        threads = settings.concurrency + settings.source_concurrency
        self._celery = CeleryWorker(settings.broker_url, name, threads, self._run)
        self._op_dispatcher = self._dispatcher(queues, settings.concurrency)
        self._dispatchers = [self._op_dispatcher]
        if settings.source_concurrency:
            self._dispatchers.append(self._dispatcher([SOURCE_QUEUE], settings.source_concurrency))

    def __enter__(self) -> "Worker":
        # Both are repeated shortly, and meanwhile a farm whose disk is full can answer cache hits.
        with unless_out_of_room():
            self._health.send_heartbeat()
            self._reaper.reap_local_workers()
        draining, lease = self._health.draining, self._settings.lease_seconds
        self._celery.start(self._dispatchers)
        for dispatcher in self._dispatchers:
            Thread(target=dispatcher.poll, args=(draining,), name="poll", daemon=True).start()
        arguments = (self._contexts.open_for_idle_job, self._op_dispatcher.wait_until_idle, draining)
        Thread(target=self._idle_jobs.run, args=arguments, name="idle jobs", daemon=True).start()
        interval = min(_SECONDS_BETWEEN_HEARTBEATS, lease / 4)
        self._heartbeat = repeat(self._health.send_heartbeat, interval, self._stopping)
        repeat(self._contexts.keep_tools, SECONDS_SAFE_FROM_EVICTION / 10, self._stopping)
        repeat(self._health.check_for_recovery, _SECONDS_BETWEEN_HEALTH_CHECKS, draining)
        repeat(self._reaper.reap_dead_workers, lease / 2, draining)
        self._prepare_sandbox()
        return self

    def is_as_it_started(self) -> bool:
        """Return whether it still takes builds, and the names of its CUDA images still stand for the same ones."""
        return self._health.takes_builds() and are_current(self._images, self._settings, self._backend)

    def stop_taking_builds(self) -> None:
        self._health.draining.set()

    def drain(self, hurry: Event) -> None:
        """Stop taking builds and messages, and wait up to TFFARM_DRAIN_SECONDS for the running builds to end."""
        self.stop_taking_builds()
        deadline = time.monotonic() + self._settings.drain_seconds
        if self._is_busy:
            logger.info("Draining: builds under way have %g seconds to end.", self._settings.drain_seconds)
        while self._is_busy and time.monotonic() < deadline and not hurry.wait(0.05):
            pass

    def __exit__(self, *error: object) -> None:
        """Stop the running builds, which go back to the queue, and deregister."""
        self.stop_taking_builds()
        self._stopping.set()
        self._contexts.stop_all()
        deadline = time.monotonic() + _SECONDS_TO_HAND_BACK
        for dispatcher in self._dispatchers:
            dispatcher.wait_until_idle(deadline - time.monotonic())
        self._contexts.wait_until_closed(deadline - time.monotonic())
        self._heartbeat.join()
        self._backend.close()
        with suppress(*DATABASE_ERRORS):
            workers.withdraw(self._database, self._name)
        self._scratch.close()

    @property
    def _is_busy(self) -> bool:
        return not all(dispatcher.wait_until_idle(timeout=0) for dispatcher in self._dispatchers)

    def _dispatcher(self, queues: Sequence[str], slots: int) -> Dispatcher:
        lease = timedelta(seconds=self._settings.lease_seconds)
        claim = partial(attempts.claim_next, self._database, worker=self._name, lease=lease)
        return Dispatcher(
            queues, slots, claim=claim, submit=self._celery.submit, takes_builds=self._health.takes_builds
        )

    def _run(self, attempt: attempts.Attempt) -> None:
        """Run one attempt. The Celery task calls this."""
        settings = self._settings
        seconds = settings.source_build_seconds if attempt.queue == SOURCE_QUEUE else settings.build_seconds
        with self._contexts.journal() as journal:
            open_context = partial(self._contexts.open, attempt.build_id, journal)
            infrastructure_worked = run_attempt(attempt, journal, settings, seconds, open_context)
        if not infrastructure_worked:
            self._health.check()
        self._prepare_sandbox()

    def _prepare_sandbox(self) -> None:
        if self._health.takes_builds():
            self._backend.prewarm(sandbox_spec(self._settings))

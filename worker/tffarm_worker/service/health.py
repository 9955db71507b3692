"""A worker's health check, and the heartbeat that tells the farm whether the worker takes builds."""

import logging
from dataclasses import replace
from datetime import timedelta
from threading import Event

from tffarm.disk.tools import Tools
from tffarm.errors import UnavailableError
from tffarm.farm.db import workers
from tffarm.farm.instance import Farm
from tffarm_worker.sandboxes.choice import check_backend
from tffarm_worker.sandboxes.gpus import check_gpus
from tffarm_worker.sandboxes.sandbox import Backend
from tffarm_worker.service.scratch import Scratch

logger = logging.getLogger(__name__)


class Health:
    """Tracks whether a worker takes builds: its store and its sandbox work, and it is not draining."""

    def __init__(
        self, farm: Farm, registration: workers.Registration, backend: Backend, tools: Tools, scratch: Scratch
    ) -> None:
        self._farm = farm
        self._registration = registration
        self._backend = backend
        self._tools = tools
        self._scratch = scratch
        self._is_healthy = True
        self.draining = Event()

    def takes_builds(self) -> bool:
        return self._is_healthy and not self.draining.is_set()

    def check(self) -> None:
        """Test the store, the sandbox and the GPUs. A worker that lacks one would use up queued builds' attempts."""
        try:
            self._farm.blobs.backend.ping()
            check_backend(self._backend, self._farm.settings, self._tools)
            check_gpus(self._backend, self._farm.settings)
        except (UnavailableError, OSError) as error:
            if self._is_healthy:
                logger.error("This worker takes no builds until this is put right: %s", error)
            self._is_healthy = False
        else:
            self._is_healthy = True

    def check_for_recovery(self) -> None:
        if not self._is_healthy:
            self.check()

    def send_heartbeat(self) -> None:
        """Renew the worker's registration, which lists no queues while it takes no builds."""
        registration = self._registration if self.takes_builds() else replace(self._registration, queues=[])
        workers.announce(self._farm.database, registration, timedelta(seconds=self._farm.settings.lease_seconds))
        if self._is_healthy:
            self._scratch.touch_heartbeat()

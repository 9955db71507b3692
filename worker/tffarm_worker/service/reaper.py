"""Cleaning up after workers that died or froze."""

from dataclasses import dataclass

from tffarm.farm.db import attempts, workers
from tffarm.farm.db.database import Database
from tffarm_worker.sandboxes.sandbox import Backend
from tffarm_worker.service.scratch import Scratch


@dataclass(frozen=True, kw_only=True)
class Reaper:
    """Removes what other workers left in this worker's data folder and container engine."""

    database: Database
    backend: Backend
    scratch: Scratch
    own_name: str

    def reap_dead_workers(self) -> None:
        """Reap the workers that shared this data folder, then those that only shared the engine."""
        self.reap_local_workers()
        others = self.backend.owners() - {self.own_name}
        if others:
            for worker in workers.gone_among(self.database, others):
                self.backend.remove_sandboxes(worker)

    def reap_local_workers(self) -> None:
        """Reap the dead workers of this data folder. Their file locks show that at once, before any lease expires."""
        for worker in self.scratch.dead_workers():
            self.backend.remove_sandboxes(worker)
            attempts.expire_leases(self.database, worker)
            workers.withdraw(self.database, worker)

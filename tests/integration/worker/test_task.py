import subprocess
import sys

PROGRAM = """
from threading import Event
from types import SimpleNamespace
from tffarm_worker.service.task import CeleryWorker

started = Event()

def hang(attempt):
    started.set()
    Event().wait()

worker = CeleryWorker("memory://", "worker", 1, hang)
worker.start([])
worker.submit(SimpleNamespace(build_id="b", number=1, queue="q"), lambda: None)
started.wait()
"""


def test_a_build_that_hangs_does_not_keep_a_stopped_workers_process_alive():
    """A build cannot be interrupted while it waits for a package index that does not answer, for example."""
    assert subprocess.run([sys.executable, "-c", PROGRAM], timeout=60, check=False).returncode == 0

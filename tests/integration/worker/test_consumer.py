"""The worker's Celery consumer on a real Redis, with a dispatcher that never has a build."""

import subprocess
import sys

import redis

from tests.harness.servers import Redis, eventually
from tffarm.farm.queue import announce_work, celery_app

# The worker stops taking builds just as the first message arrives, as when SIGTERM comes at that moment.
WORKER = """
import sys
from tffarm_worker.service.dispatcher import Dispatcher
from tffarm_worker.service.task import CeleryWorker

class Interrupted(Dispatcher):
    is_draining = False

    def on_message(self):
        Interrupted.is_draining = True
        print("received", flush=True)
        return super().on_message()

dispatcher = Interrupted(["queue"], 1, claim=None, submit=None, takes_builds=lambda: not Interrupted.is_draining)
CeleryWorker(sys.argv[1], "worker", 1, None).start([dispatcher])
sys.stdin.read()
"""


def test_a_message_that_arrives_as_the_worker_starts_draining_goes_back_to_redis(tmp_path):
    with Redis(tmp_path) as server, redis.from_url(server.ready().url) as client:
        app = celery_app(server.url, timeout=5)
        announce_work(app, "queue")
        command = [sys.executable, "-c", WORKER, server.url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
            assert worker.stdout.readline() == b"received\n"
            inspect = app.control.inspect(["celery@worker"], timeout=5)
            assert eventually(inspect.active_queues, "the worker replies") == {"celery@worker": []}
            assert client.llen("queue") == 1
            assert inspect.ping() == {"celery@worker": {"ok": "pong"}}
            assert inspect.registered() == {"celery@worker": ["tffarm.build"]}
            assert inspect.stats()["celery@worker"]["pool"]["max-concurrency"] == 1

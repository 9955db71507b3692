"""The path from a message in a real Redis to the Celery task, and what happens when Redis fails."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
import redis

from tests.harness.farms import environment
from tests.harness.quick_builds import asleep, assert_whole, running, sleeping
from tests.harness.servers import Redis, Service, eventually
from tests.harness.web import tar_gz
from tffarm.client.http import Client
from tffarm.farm.queue import celery_app

OPS, SOURCES = "tffarm.linux-x86_64", "tffarm.from-source"


@pytest.fixture
def broker(tmp_path):
    with Redis(tmp_path) as server, redis.from_url(server.url) as client:
        server.client = client
        yield server.ready()


@pytest.fixture
def start(broker, tmp_path):
    """Start a service on the test's Redis. All of them share a database and a store."""
    shared = {
        "broker_url": broker.url,
        "database_url": f"sqlite:///{tmp_path}/tffarm.db",
        "storage_url": (tmp_path / "blobs").as_uri(),
    }
    with ExitStack() as stack:

        def start(name, *arguments, **settings):
            service = Service(tmp_path / name, *arguments, **shared, **settings)
            service.client = stack.enter_context(Client(service.url))
            return stack.enter_context(service).ready()

        yield start


@pytest.fixture
def without_polling(tmp_path):
    """The environment of a worker that never polls the database, so that only a message can start its first build."""
    (tmp_path / "site").mkdir()
    program = "from tffarm_worker.service import dispatcher\ndispatcher.POLL_SECONDS *= 3600\n"
    (tmp_path / "site/sitecustomize.py").write_text(program)
    return {"PYTHONPATH": str(tmp_path / "site")}


def ask(broker, *arguments):
    """Run the `celery` command as docs/operations.md gives it, until the one worker replies. Return its reply."""
    command = [sys.executable, "-m", "celery", "-A", "tffarm_worker", *arguments, "--json"]

    def replies():
        run = subprocess.run(command, env=environment({"broker_url": broker.url}), capture_output=True, text=True)
        if "No nodes replied" in run.stderr:
            return None
        assert run.returncode == 0, run.stdout + run.stderr
        return json.loads(run.stdout)

    by_worker = eventually(replies, "the worker replies")
    (reply,) = (by_worker[0] if arguments[0] == "control" else by_worker).values()
    return reply


def active_builds(broker):
    tasks = ask(broker, "inspect", "active")
    assert {task["name"] for task in tasks} <= {"tffarm.build"}
    return {task["kwargs"]["build_id"] for task in tasks}


def ended(client, build):
    eventually(lambda: client.get(build.id).state.has_ended, "the build ends")
    return client.get(build.id)


def assert_leaves_messages(broker, client):
    """Submit a build, and check that its message stays in Redis. Return the build."""
    build = client.submit(running())
    assert OPS not in [queue["name"] for queue in ask(broker, "inspect", "active_queues")]
    eventually(lambda: broker.client.llen(OPS) == 1, "the message is in Redis")
    assert client.get(build.id).state == "queued"
    return build


def test_a_message_starts_a_build_and_may_come_twice(broker, start, without_polling):
    client = start("api", "serve", "--no-worker").client
    build = client.submit(running())
    (message,) = broker.client.lrange(OPS, 0, -1)
    broker.client.lpush(OPS, message, message)

    worker = start("worker", "worker", variables=without_polling)

    assert ended(client, build).attempts == 1
    assert_whole(client, client.get(build.id))
    eventually(lambda: not broker.client.llen(OPS), "the worker takes every message")
    assert "sitecustomize" not in worker.output()


def test_bad_messages_and_remote_commands_do_not_stop_a_worker(broker, start, without_polling):
    client = start("farm", "serve", variables=without_polling).client
    broker.client.lpush(OPS, "not JSON")
    celery_app(broker.url).send_task("celery.starmap", kwargs={"task": {"task": "tffarm.build"}}, queue=OPS)
    eventually(lambda: not broker.client.llen(OPS), "the worker takes both messages")

    for command in (["control", "shutdown"], ["control", "cancel_consumer", OPS], ["inspect", "conf"]):
        assert "answers only active" in ask(broker, *command)["error"]

    assert_whole(client, ended(client, client.submit(running())))


def test_inspect_lists_an_op_and_a_source_build_and_full_slots_take_no_messages(broker, start, tmp_path):
    configure = "import time; print('asleep', flush=True); time.sleep(600)"
    (tmp_path / "2.19.1.tar.gz").write_bytes(tar_gz({"tensorflow/configure.py": configure}))
    client = start("farm", "serve", concurrency=1, bazel_tensorflow_source=tmp_path / "{version}.tar.gz").client
    source = asleep(client, client.submit({"tensorflow": "2.19.1", "from_source": {}}))
    op = asleep(client, client.submit(sleeping(600)))
    broker.client.delete(OPS, SOURCES)
    second_source = client.submit({"tensorflow": "2.19.1", "from_source": {"monolithic": True}})
    second_op = assert_leaves_messages(broker, client)

    assert active_builds(broker) == {op.id, source.id}
    assert (broker.client.llen(OPS), broker.client.llen(SOURCES)) == (1, 1)

    client.cancel(op.id)
    assert_whole(client, ended(client, second_op))
    eventually(lambda: not broker.client.llen(OPS), "the worker consumes again")
    assert (client.get(second_source.id).state, broker.client.llen(SOURCES)) == ("queued", 1)


def test_a_draining_worker_leaves_messages_to_another(broker, start, without_polling):
    farm = start("farm", "serve", concurrency=2, drain_seconds=600)
    under_way = asleep(farm.client, farm.client.submit(sleeping(600)))
    eventually(lambda: not broker.client.llen(OPS), "the worker takes the first message")

    farm.process.terminate()
    eventually(lambda: "Draining" in farm.output(), "the worker drains")
    waiting = assert_leaves_messages(broker, farm.client)
    assert active_builds(broker) == {under_way.id}

    start("other", "worker", variables=without_polling)
    assert_whole(farm.client, ended(farm.client, waiting))


def test_an_unhealthy_worker_leaves_messages_until_it_recovers(broker, start, tmp_path):
    client = start("api", "serve", "--no-worker").client
    worker = start("worker", "worker", concurrency=1, max_attempts=1)
    blocker = asleep(client, client.submit(sleeping(600)))
    failing, waiting = client.submit(running()), client.submit(running())
    unmounted = (tmp_path / "blobs").rename(tmp_path / "unmounted")
    client.cancel(blocker.id)
    eventually(lambda: "takes no builds" in worker.output(), "the worker finds that its store is gone")
    broker.client.delete(OPS)
    celery_app(broker.url).send_task("tffarm.build", queue=OPS)

    assert ask(broker, "inspect", "active_queues") == []
    eventually(lambda: broker.client.llen(OPS) == 1, "the message is in Redis")
    assert [client.get(build.id).state for build in (failing, waiting)] == ["failed", "queued"]

    unmounted.rename(tmp_path / "blobs")
    assert_whole(client, ended(client, waiting))
    eventually(lambda: not broker.client.llen(OPS), "the worker consumes again")


def test_builds_start_while_redis_is_down_or_hangs_and_are_listed_when_it_is_back(broker, start):
    broker.kill()
    farm = start("farm", "serve", concurrency=3)
    client = farm.client
    while_down = asleep(client, client.submit(sleeping(600)))
    assert httpx.get(f"{farm.url}/readyz").json()["broker"] is False
    broker.start().ready()
    assert active_builds(broker) == {while_down.id}

    broker.process.send_signal(signal.SIGSTOP)
    while_hung = asleep(client, client.submit(sleeping(600)))
    assert_whole(client, ended(client, client.submit(running())))
    broker.process.send_signal(signal.SIGCONT)
    assert active_builds(broker) == {while_down.id, while_hung.id}

    broker.kill()
    broker.start().ready()
    assert_whole(client, ended(client, client.submit(running())))
    assert active_builds(broker) == {while_down.id, while_hung.id}
    eventually(lambda: not broker.client.llen(OPS), "the worker consumes again")

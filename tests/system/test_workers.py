"""Real services, which are stopped, frozen and killed."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import docker
import pytest

from tests.harness.farms import require_docker
from tests.harness.quick_builds import asleep, assert_whole, containers_of, log_of, running, sleeping
from tests.harness.servers import Service, eventually
from tffarm.client.http import Client


@pytest.fixture
def start(tmp_path):
    """Start a service, which shares the test's blobs and has a data folder of its own."""
    with ExitStack() as stack:

        def start(name, *arguments, **settings):
            service = Service(tmp_path / name, *arguments, storage_url=(tmp_path / "blobs").as_uri(), **settings)
            service.client = stack.enter_context(Client(service.url))
            return stack.enter_context(service)

        yield start


@pytest.fixture
def team(postgres, redis_server):
    return {"database_url": postgres.new_database(), "broker_url": redis_server.url}


def test_100_identical_requests_at_once_make_one_build(start, database_url):
    farms = [start("a", "serve", database_url=database_url), start("b", "serve", database_url=database_url)]
    clients = [farm.ready().client for farm in farms]
    request, together = running(), Barrier(100)

    def ask(number):
        together.wait()
        return clients[number % 2].build(request)

    with ThreadPoolExecutor(100) as pool:
        answers = list(pool.map(ask, range(100)))

    (build,) = clients[0].builds().builds
    assert {answer.id for answer in answers} == {build.id}
    assert [answer.cached for answer in answers].count(False) == 1
    assert build.attempts == 1
    assert_whole(clients[1], build)


def test_serve_survives_kill_9_in_mid_build(start):
    require_docker()
    # With so long a lease, only the lock on the dead worker's folder can tell that it is dead.
    farm = start("farm", "serve", lease_seconds=3600, concurrency=1).ready()
    under_way = asleep(farm.client, farm.client.submit(sleeping(3)))
    waiting = farm.client.submit(running())
    (dead_folder,) = farm.data_dir.glob("scratch/*/")
    assert containers_of(under_way)

    farm.kill()
    eventually(lambda: not containers_of(under_way), "the container ends with its worker")
    farm.start().ready()

    for build, attempts in ((under_way, 2), (waiting, 1)):
        assert_whole(farm.client, farm.client.wait(build))
        assert farm.client.get(build.id).attempts == attempts
    assert not dead_folder.exists()


def test_a_paused_worker_that_wakes_after_losing_its_lease_publishes_nothing(start, team):
    require_docker()
    api = start("api", "serve", "--no-worker", **team)
    paused = start("paused", "worker", lease_seconds=2, **team)
    client = api.ready().client
    build = asleep(client, client.submit(sleeping(2)))
    paused.process.send_signal(signal.SIGSTOP)
    start("other", "worker", lease_seconds=6, **team)

    before, log = client.wait(build), log_of(client, build)
    eventually(lambda: not containers_of(build), "the other worker sweeps the frozen one's container")
    paused.process.send_signal(signal.SIGCONT)
    eventually(lambda: "gone to another attempt" in paused.output(), "the woken worker gives up")

    assert before.attempts == 2
    assert (client.get(build.id), log_of(client, build)) == (before, log)
    assert_whole(client, before)


@pytest.mark.slow
def test_sigterm_lets_builds_end_and_takes_no_more(start, team):
    api = start("api", "serve", "--no-worker", **team)
    worker = start("worker", "worker", concurrency=1, drain_seconds=600, **team)
    client = api.ready().client
    under_way = asleep(client, client.submit(sleeping(2)))
    waiting = client.submit(running())

    worker.process.terminate()

    assert worker.process.wait(120) == 0
    assert_whole(client, client.get(under_way.id))
    assert client.get(waiting.id).attempts == 0
    assert "No live worker" in client.get(waiting.id).notice
    assert [path.name for path in worker.data_dir.glob("scratch/*")] == ["heartbeat"]


@pytest.mark.slow
def test_a_build_that_outlasts_the_drain_goes_back_to_the_queue(start, team):
    api = start("api", "serve", "--no-worker", **team)
    worker = start("worker", "worker", drain_seconds=0.5, max_attempts=1, **team)
    client = api.ready().client
    build = asleep(client, client.submit(sleeping(600)))

    worker.process.terminate()

    assert worker.process.wait(120) == 0
    assert client.get(build.id).state == "queued"


@pytest.mark.slow
def test_only_the_farms_own_failures_are_tried_again(start, tmp_path):
    require_docker()
    farm = start("farm", "serve", retry_seconds=0.1, max_attempts=2).ready()
    client = farm.client
    assert client.build(running("not C")).attempts == 1

    api = start("api", "serve", "--no-worker", database_url=f"sqlite:///{farm.data_dir}/tffarm.db")
    farm.stop()
    build = api.ready().client.submit(running())
    for blob in tmp_path.glob("blobs/v1/sha256/*/*"):
        blob.unlink()
    build = farm.start().ready().client.wait(build)

    assert (build.attempts, build.failure.kind) == (2, "infrastructure")
    assert "is missing" in build.failure.message


@pytest.mark.slow
def test_an_outage_of_the_store_does_not_use_up_the_attempts(start, team, tmp_path):
    api = start("api", "serve", "--no-worker", **team)
    worker = start("worker", "worker", concurrency=1, retry_seconds=0, max_attempts=2, **team).ready()
    client = api.ready().client
    blocker = asleep(client, client.submit(sleeping(600)))
    builds = [client.submit(running()) for _ in range(2)]
    unmounted = (tmp_path / "blobs").rename(tmp_path / "unmounted")
    client.cancel(blocker.id)

    eventually(lambda: "takes no builds" in worker.output(), "the worker finds itself unhealthy")
    eventually(lambda: client.get(builds[0].id).notice, "the farm says why the build waits")
    unmounted.rename(tmp_path / "blobs")

    assert [(build.state, build.attempts) for build in map(client.wait, builds)] == [("succeeded", 2), ("succeeded", 1)]


@pytest.mark.slow
def test_a_build_whose_container_is_killed_from_outside_is_tried_again(start):
    require_docker()
    client = start("farm", "serve", retry_seconds=0).ready().client
    build = asleep(client, client.submit(sleeping(3)))
    (container,) = containers_of(build)
    docker.from_env().api.kill(container["Id"])

    assert_whole(client, client.wait(build))
    assert client.get(build.id).attempts == 2


@pytest.mark.slow
def test_after_a_crash_in_the_tests_only_they_run_again(start):
    farm = start("farm", "serve").ready()
    build = asleep(farm.client, farm.client.submit(running() | {"test_command": "echo asleep; sleep 5"}))

    farm.kill()
    farm.start().ready()

    build = farm.client.wait(build)
    assert_whole(farm.client, build)
    assert (build.attempts, log_of(farm.client, build).count("==> compile\n")) == (2, 1)
    assert build.artifacts[0].link_check.test.status == "passed"

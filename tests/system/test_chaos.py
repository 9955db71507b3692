"""200 builds on three workers, while every part is killed and started again."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import docker
import psycopg
import pytest

from tests.harness.farms import require_docker
from tests.harness.quick_builds import assert_whole, log_of, running, sleeping
from tests.harness.servers import ObjectStore, Redis, Service, eventually, postgresql
from tffarm.client.http import Client
from tffarm.errors import UnavailableError
from tffarm_worker.sandboxes.docker import LABEL

SEED = 7
BUILDS = 200

# Each kind's request, its share, and how it may end.
KINDS = {
    "quick": (running, 55, {"succeeded"}),
    "slow": (lambda: sleeping(3), 10, {"succeeded"}),
    "broken": (lambda: running("not C"), 15, {"compile"}),
    "crashing": (lambda: running("abort();"), 10, {"load"}),
    "cancelled": (lambda: sleeping(600), 10, {"cancelled"}),
}


def insist(call, *arguments):
    """Retry a call, as a client does when it gets no answer or a 503."""

    def answer():
        try:
            return [call(*arguments)]
        except UnavailableError:
            time.sleep(0.3)

    return eventually(answer, f"{call.__name__} is answered", 1200)[0]


def wreak_havoc(parts, done):
    """Kill and restart the services, each once before any is killed again."""
    dice, kills = random.Random(SEED), Counter()
    while True:
        for name in dice.sample(sorted(parts), len(parts)):
            if done.wait(dice.uniform(1, 8)):
                return kills
            parts[name].kill()
            kills[name] += 1
            time.sleep(dice.uniform(0.5, 4))
            parts[name].start().ready()


@pytest.mark.slow
def test_every_accepted_build_ends_exactly_once_whatever_is_killed(tmp_path):
    require_docker()
    dice = random.Random(SEED)
    kinds = dice.choices(list(KINDS), [share for _, share, _ in KINDS.values()], k=BUILDS)
    with ExitStack() as stack:
        database = stack.enter_context(postgresql())
        broker = stack.enter_context(Redis(tmp_path)).ready()
        store = stack.enter_context(ObjectStore(tmp_path)).ready()
        settings = {
            "database_url": database.new_database(),
            "broker_url": broker.url,
            "storage_url": store.url,
            "variables": store.variables,
            "lease_seconds": 8,
            "max_attempts": 10,
            "retry_seconds": 1,
        }
        parts = {"postgresql": database, "redis": broker, "s3": store}
        parts["api"] = stack.enter_context(Service(tmp_path / "api", "serve", "--no-worker", **settings)).ready()
        for name in ("worker-1", "worker-2", "worker-3"):
            parts[name] = stack.enter_context(Service(tmp_path / name, "worker", **settings)).ready()
        client = stack.enter_context(Client(parts["api"].url))

        def see_through(kind):
            build = insist(client.submit, KINDS[kind][0]())
            if kind == "cancelled":
                time.sleep(int(build.id, 16) % 8)
                insist(client.cancel, build.id)
            return insist(client.wait, build)

        done = Event()
        with ThreadPoolExecutor(13) as pool:
            havoc = pool.submit(wreak_havoc, parts, done)
            try:
                first_seen = list(pool.map(see_through, kinds))
            finally:
                done.set()
        print("Kills:", dict(havoc.result()), "Attempts:", Counter(build.attempts for build in first_seen))
        assert havoc.result().keys() == parts.keys()
        assert any(build.attempts > 1 for build in first_seen)

        for kind, seen in zip(kinds, first_seen, strict=True):
            build, log = client.get(seen.id), log_of(client, seen)
            assert build == seen.model_copy(update={"cached": False})
            assert (build.failure.kind if build.failure else build.state) in KINDS[kind][2], log
            endings = [line for line in log.splitlines() if line.startswith(("Succeeded.", "Failed (", "Cancelled."))]
            assert endings == log.splitlines()[-1:]
            if build.state == "succeeded":
                assert_whole(client, build)
        with psycopg.connect(settings["database_url"]) as connection:
            names = {name for (name,) in connection.execute("SELECT name FROM workers")}
            (unfinished,) = connection.execute("SELECT count(*) FROM builds WHERE ended_at IS NULL").fetchone()
        assert unfinished == 0
        assert len({build.id for build in first_seen}) == BUILDS
        names |= {path.name for path in tmp_path.glob("*/data/scratch/*/")}

    engine = docker.from_env().api
    eventually(
        lambda: not [one for one in engine.containers(all=True) if one["Labels"].get(LABEL) in names],
        "no container is left",
    )

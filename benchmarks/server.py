"""Cache hits, downloads and cancelling."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from uuid import uuid4

import docker
import psutil
from sqlalchemy import insert, select

from benchmarks.builds import VERSION, by_hand, command
from benchmarks.measurements import medians, row, run
from tests.harness.farms import serve
from tests.harness.ops import RUNNING_MAX, built, succeeded
from tests.harness.pythons import programs
from tests.harness.quick_builds import asleep, sleeping
from tffarm.client.http import Client
from tffarm.farm.db.models import ArtifactRow, BuildRow, SubmissionRow
from tffarm.farm.instance import open_farm
from tffarm.settings import Settings
from tffarm_worker.sandboxes.docker import LABEL

REQUEST = {"tensorflow": VERSION, "sources": {"files": {"running_max.cc": RUNNING_MAX}}}
WAITING_CLIENTS = 200


def multiply(data_dir, count):
    """Copy the one stored build, with its submission and artifact, under other keys."""
    with open_farm(Settings(data_dir=data_dir)).database.begin() as session:
        ids = [uuid4().hex[:16] for _ in range(count - 1)]
        for table in (BuildRow.__table__, SubmissionRow.__table__, ArtifactRow.__table__):
            original = {k: v for k, v in session.execute(select(table)).mappings().first().items() if k != "id"}
            names = ("id", "key") if table is BuildRow.__table__ else ("build_id",)
            for start in range(0, len(ids), 5000):
                session.execute(
                    insert(table), [original | dict.fromkeys(names, one) for one in ids[start : start + 5000]]
                )


def hit(farm):
    """Return the seconds of a cache hit until its bytes have come, and until its answer has."""
    started = time.perf_counter()
    build = farm.http.post("/v1/builds", json=REQUEST).json()
    answered = time.perf_counter()
    assert build["cached"]
    assert len(farm.http.get(build["artifacts"][0]["url"]).content) == build["artifacts"][0]["size"]
    return time.perf_counter() - started, answered - started


def http_hit(folder):
    with serve(folder / "few") as few, serve(folder / "many") as many:
        for farm, count in ((few, 100), (many, 100_000)):
            succeeded(farm.client.build(REQUEST))
            multiply(farm.data_dir, count)
        with_few, with_many = zip(*((hit(few), hit(many)) for _ in range(300)), strict=True)
    whole, answer = map(median, zip(*with_many, strict=True))
    row(
        "A hit among 100,000 builds, against 100", median(t for t, _ in with_few), whole, 1 / 1.5, f"POST {answer:.4f}s"
    )


def hit_while_waiting(folder):
    """Each client waits on a queued build of its own: half of them for its end, and half on its log."""

    def measure(seconds):
        """Return the percentage of a core that the farm takes with no hits, and the median time of a hit."""
        process = psutil.Process(farm.process.pid)
        process.cpu_percent()
        time.sleep(seconds)
        return process.cpu_percent(), median(hit(farm)[0] for _ in range(200))

    def wait(number, build):
        with Client(farm.url) as client:
            return list(client.log(build, follow=True)) if number % 2 else client.wait(build)

    with serve(folder / "data") as farm:
        succeeded(farm.client.build(REQUEST))
    with serve(folder / "data", "--no-worker") as farm, ThreadPoolExecutor(WAITING_CLIENTS) as pool:
        builds = [farm.client.submit(sleeping(0)) for _ in range(WAITING_CLIENTS)]
        idle, alone = measure(10)
        waits = [pool.submit(wait, *pair) for pair in enumerate(builds)]
        time.sleep(5)
        # Every client asks again within this time.
        busy, among = measure(60)
        assert not any(one.done() for one in waits)
        for build in builds:
            farm.client.cancel(build)
    cost = f"they cost {busy - idle:.1f}% of a core, {'within' if busy - idle < 5 else 'MISSING'} the target of 5%"
    row(f"A hit while {WAITING_CLIENTS} clients wait", alone, among, 1 / 3, cost)


def command_hit(folder):
    source = folder / "running_max.cc"
    source.write_text(RUNNING_MAX)
    compiling, linking = by_hand()
    ccache = programs("ccache") / "bin/ccache"

    def with_ccache():
        settings = os.environ | {"CCACHE_DIR": str(folder / "ccache")}
        run(ccache, "g++", "-c", "-fPIC", *compiling, source, "-o", folder / "op.o", env=settings)
        run("g++", "-shared", folder / "op.o", *linking, "-o", folder / "op.so")

    def with_tffarm():
        command(folder, "build", source, "--tensorflow", VERSION, "-o", folder / "out", url=farm.url)

    with serve(folder / "data") as farm:
        with_ccache()
        with_tffarm()
        row("A hit through `tffarm build`", *medians(9, with_ccache, with_tffarm), 0.5)


def framework(folder):
    def with_pip():
        into = folder / uuid4().hex
        pip = [sys.executable, "-m", "pip", "download", "--no-cache-dir", "--no-deps", "--disable-pip-version-check"]
        run(*pip, "tensorflow-cpu==2.22.0", "--dest", into)
        run("unzip", "-q", *into.glob("*.whl"), cwd=into)

    with ExitStack() as stack:
        farms = [stack.enter_context(serve(folder / f"data{n}", tools_dir=folder / f"tools{n}")) for n in range(3)]
        route = "/v1/tensorflow/2.22.0/linux-x86_64/cpu/libtensorflow_framework.so"
        times = medians(len(farms), with_pip, lambda: run("curl", "-fsSLO", farms.pop().url + route, cwd=folder))
    row("The framework library, nothing cached", *times, 3)


def download(folder):
    with serve(folder / "data") as farm, socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        free.close()
        build = built(farm, {"op.c": "int op;"})
        state = open_farm(Settings(data_dir=farm.data_dir))
        blob = state.blobs.put([os.urandom(1 << 20)] * 1024)
        with state.database.begin() as session:
            artifact = session.scalar(select(ArtifactRow))
            artifact.sha256, artifact.size = blob.sha256, blob.size
        file = next(farm.data_dir.rglob(blob.sha256))
        temporary = "".join(
            f"{kind}_temp_path {folder}; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (folder / "nginx.conf").write_text(
            f"user {folder.owner()} {folder.group()}; "
            f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {temporary} sendfile on; "
            f"access_log off; server {{ listen 127.0.0.1:{port}; root {file.parent}; }} }}"
        )
        argv = [programs("nginx") / "sbin/nginx", "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
        with subprocess.Popen(argv) as nginx:
            try:
                urls = f"http://127.0.0.1:{port}/{file.name}", farm.url + build.artifacts[0].url
                for count in (1, 8):
                    before = peak_megabytes(farm)
                    times = medians(3, *(lambda url=url, count=count: fetch(url, count) for url in urls))
                    note = f"peak memory {before} MB before, {peak_megabytes(farm)} MB after"
                    row(f"1 GB, {count} at once, against nginx", *times, 0.8, note)
            finally:
                nginx.terminate()


def cancel(folder):
    """Time a cancel until its container has stopped. The baseline is the engine killing the spare container."""
    engine = docker.from_env()

    def seconds(container, stop):
        started = time.perf_counter()
        stop()
        with suppress(docker.errors.NotFound):
            container.wait()
        return time.perf_counter() - started

    def turn():
        build = asleep(farm.client, farm.client.submit(sleeping(600)))
        (container,) = engine.containers.list(filters={"name": build.id})
        cancelled = seconds(container, lambda: farm.client.cancel(build.id))
        time.sleep(3)
        (spare,) = engine.containers.list(filters={"label": f"{LABEL}={container.labels[LABEL]}"})
        return seconds(spare, spare.kill), cancelled

    with serve(folder / "data", "--sandbox", "docker") as farm:
        killed, cancelled = map(median, zip(*(turn() for _ in range(5)), strict=True))
    row("Cancelling, against `docker kill`", killed, cancelled, killed / 2, "that is, 2 s")


def fetch(url, count):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda _: run("curl", "-fsS", url), range(count)))


def peak_megabytes(farm):
    status = Path(f"/proc/{farm.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024

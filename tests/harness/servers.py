"""Real PostgreSQL, Redis, an S3 server and tffarm's own services, as processes that a test can kill and start again."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from uuid import uuid4

import httpx
import psutil
import psycopg
import redis
from rattler import Client, PrefixRecord, install

from tests.harness.farms import TFFARM, environment
from tests.harness.pythons import programs

POSTGRESQL = "postgresql 17.*"
REDIS = "redis-server"
_NOBODY = 65534


def free_port():
    """Return a free port below the kernel's ephemeral range, so that it is still free after a restart."""
    while True:
        port = 10_000 + uuid4().int % 12_000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def eventually(condition, what, seconds=90):
    """Poll the condition, and return its first true value. The time limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never came true: {what}"
        time.sleep(0.05)
    return value


class Server:
    def __init__(self, command, log, is_ready, **options):
        self.log = Path(log)
        self._command = list(map(str, command))
        self._is_ready = is_ready
        self._options = options
        self._log_start = 0

    def start(self):
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
        return self

    def ready(self):
        def answers():
            assert self.process.poll() is None, self.output()[-3000:]
            with suppress(OSError, httpx.HTTPError, psycopg.OperationalError, redis.RedisError):
                return self._is_ready(self)

        eventually(answers, f"{self._command[0]} is ready", 300)
        return self

    def output(self):
        """Return the service's output since it was last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def kill(self):
        """Kill the service with all of its processes, as a power cut would."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(30)
        finally:
            self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()


class PostgreSQL(Server):
    def __init__(self, folder, prefix, **options):
        self.port = free_port()
        settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories="]
        # Only its processes are killed, never the machine. Shared memory of other kinds would outlast them.
        settings += ["fsync=off", "dynamic_shared_memory_type=mmap"]
        command = [prefix / "bin/postgres", "-D", folder / "data", *(f"--{setting}" for setting in settings)]
        super().__init__(command, folder / "log", lambda server: self._execute("SELECT 1"), **options)

    def new_database(self, encoding="UTF8"):
        name = f"farm_{uuid4().hex}"
        self._execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
        return self._url(name)

    def drop_database(self, url):
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _url(self, name):
        return f"postgresql://tffarm@127.0.0.1:{self.port}/{name}"

    def _execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            return connection.execute(statement)


@contextmanager
def postgresql():
    prefix, folder = programs(POSTGRESQL), Path(mkdtemp(prefix="tffarm-postgresql-"))
    options = {"cwd": folder}
    try:
        if os.getuid() == 0:
            # It refuses to run as root, and nobody else may read root's cache.
            packages = [PrefixRecord.from_path(record) for record in prefix.glob("conda-meta/*.json")]
            prefix = folder / "programs"
            asyncio.run(install(packages, prefix, show_progress=False, client=Client.default_client()))
            os.chown(folder, _NOBODY, _NOBODY)
            options |= {"user": _NOBODY, "group": _NOBODY}
        initdb = [prefix / "bin/initdb", "--no-sync", "--auth=trust", "--username=tffarm", "--encoding=UTF8", "data"]
        made = subprocess.run([*initdb, "--locale=C"], capture_output=True, text=True, **options)
        assert made.returncode == 0, made.stderr
        with PostgreSQL(folder, prefix, **options) as server:
            yield server.ready()
    finally:
        shutil.rmtree(folder)


class Redis(Server):
    """A Redis server, which keeps nothing when it is killed."""

    def __init__(self, folder, *options):
        port = free_port()
        self.url = f"redis://127.0.0.1:{port}"
        command = [programs(REDIS) / "bin/redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", *options]
        super().__init__(command, folder / "redis.log", lambda server: redis.from_url(self.url).ping(), cwd=folder)


class ObjectStore(Server):
    """MinIO, with one bucket."""

    def __init__(self, folder):
        endpoint = f"127.0.0.1:{free_port()}"
        self.bucket = folder / "objects/farm"
        self.bucket.mkdir(parents=True)
        self.url = "s3://farm/some/prefix"
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{endpoint}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "tffarm",
            "AWS_SECRET_ACCESS_KEY": "the test's secret",
        }
        settings = {"ROOT_USER": "tffarm", "ROOT_PASSWORD": "the test's secret", "BROWSER": "off", "UPDATE": "off"}
        super().__init__(
            [programs("minio-server") / "bin/minio", "server", "--address", endpoint, folder / "objects"],
            folder / "minio.log",
            lambda server: httpx.get(f"http://{endpoint}/minio/health/cluster").is_success,
            env={"HOME": str(folder)} | {f"MINIO_{name}": value for name, value in settings.items()},
        )


class Service(Server):
    """`tffarm serve` or `tffarm worker`. `variables` are those that are not tffarm's own."""

    def __init__(self, folder, *arguments, variables=None, **settings):
        folder.mkdir(exist_ok=True)
        self.data_dir = folder / "data"
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        is_api = arguments[0] == "serve"
        super().__init__(
            [*TFFARM, *arguments, "--data-dir", self.data_dir, *(["--port", port] if is_api else [])],
            folder / "log",
            lambda server: ("is serving at" if is_api else "worker is ready") in self.output(),
            env=environment(settings) | (variables or {}),
        )

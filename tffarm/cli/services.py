"""`tffarm serve` and `tffarm worker`. They import the services only when run, so that other commands start quickly."""

import logging
import platform
import secrets
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from threading import Event, Thread
from types import FrameType
from typing import TYPE_CHECKING, Annotated

import typer

from tffarm.errors import InvalidInputError
from tffarm.farm.logs import start_logging

app = typer.Typer()

if TYPE_CHECKING:
    from tffarm.client.http import Client
    from tffarm.farm.instance import Farm
    from tffarm.settings import Settings

logger = logging.getLogger(__name__)


class Sandbox(StrEnum):
    DOCKER = "docker"
    BUBBLEWRAP = "bubblewrap"
    NONE = "none"


DataDir = Annotated[Path | None, typer.Option(metavar="DIR", help="For the database and the artifacts.")]
SandboxOption = Annotated[Sandbox | None, typer.Option(help="By default Docker if it answers, else bubblewrap.")]


@app.command()
def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Beyond loopback, only with tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535)] = 8000,
    data_dir: DataDir = None,
    sandbox: SandboxOption = None,
    worker: Annotated[bool, typer.Option(help="Also run a worker.")] = True,
    embedded: Annotated[bool, typer.Option("--embedded", hidden=True)] = False,
) -> None:
    """Run a farm: the API and one worker."""
    if worker:
        _require_worker_platform()
    from tffarm.farm.maintenance import background_maintenance
    from tffarm_api.server import listening, serving

    farm = _open(data_dir, sandbox, embedded=embedded)
    with ExitStack() as stack:
        listener = stack.enter_context(listening(farm, host, port))
        own_worker = None
        if worker:
            from tffarm_worker.service.worker import Worker

            own_worker = stack.enter_context(Worker(farm, is_ephemeral=embedded))
        stop = _Stop(at_end_of_input=embedded)
        stack.enter_context(background_maintenance(farm))
        url = stack.enter_context(serving(farm, listener))
        print(url if embedded else f"tffarm is serving at {url}", flush=True)
        stop.asked.wait()
        if own_worker:
            own_worker.drain(stop.hurry)


@app.command()
def worker(data_dir: DataDir = None, sandbox: SandboxOption = None) -> None:
    """Run a worker for a farm whose API runs elsewhere."""
    _require_worker_platform()
    from tffarm.farm.maintenance import background_maintenance
    from tffarm_worker.service.worker import Worker

    farm = _open(data_dir, sandbox)
    with Worker(farm) as running, background_maintenance(farm):
        stop = _Stop()
        logger.info("The worker is ready.")
        stop.asked.wait()
        running.drain(stop.hurry)


@contextmanager
def local_admin(data_dir: Path | None, *, may_create: bool) -> Iterator["Client"]:
    """Serve an API in this process, with no worker, and yield its admin client. Database access implies admin."""
    from pydantic import SecretStr

    from tffarm.client.http import Client
    from tffarm.farm.instance import DATABASE_FILE, open_farm
    from tffarm.settings import read_settings
    from tffarm_api.server import listening, serving

    start_logging(logging.CRITICAL, as_json=False)
    token = secrets.token_urlsafe()
    settings = read_settings(data_dir=data_dir, admin_token=SecretStr(token), allowed_hosts=["127.0.0.1"])
    if not (settings.database_url or (settings.data_dir / DATABASE_FILE).exists()):
        if not may_create:
            raise InvalidInputError(f"{settings.data_dir} holds no farm. Name one with --data-dir or TFFARM_URL.")
        print(f"Starting a new farm's data in {settings.data_dir}.", file=sys.stderr)
    farm = open_farm(settings)
    with listening(farm, "127.0.0.1", 0) as listener, serving(farm, listener) as url, Client(url, token) as client:
        yield client


def working_sandbox(settings: "Settings") -> str:
    """Return the name of the sandbox that a worker would use on this machine."""
    _require_worker_platform()
    from tempfile import TemporaryDirectory

    from tffarm_worker.sandboxes.choice import choose_backend, shared_tools

    with TemporaryDirectory() as scratch:
        backend = choose_backend(settings, shared_tools(settings), Path(scratch), "doctor")
        backend.close()
    return backend.name


def _require_worker_platform() -> None:
    """Refuse a machine that cannot run a worker. Call this before importing the worker, which could fail there."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise InvalidInputError(
            f"A worker needs Linux on x86_64, where its compilers run, and this is {system} on {machine}. "
            "Set TFFARM_URL to a farm on such a machine: it builds for the other platforms too."
        )


def _open(data_dir: Path | None, sandbox: Sandbox | None, *, embedded: bool = False) -> "Farm":
    from tffarm.farm.instance import open_farm
    from tffarm.settings import read_settings

    settings = read_settings(data_dir=data_dir, sandbox=sandbox and sandbox.value, embedded=embedded)
    if embedded:
        # The command that started an embedded farm already shows the build's log and the cause of a failure.
        start_logging(logging.ERROR, as_json=False)
    else:
        start_logging(settings.log_level.upper(), as_json=settings.log_format == "json")
    return open_farm(settings)


class _Stop:
    """Turns signals into events. SIGTERM sets `asked`, and Ctrl-C or a second SIGTERM also sets `hurry`."""

    def __init__(self, *, at_end_of_input: bool = False) -> None:
        self.asked = Event()
        self.hurry = Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        if at_end_of_input:
            Thread(target=self._read_to_end, daemon=True).start()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # The handler interrupts a thread that may hold an event's lock.
        Thread(target=self._ask, args=(number == signal.SIGINT or self.asked.is_set(),), daemon=True).start()

    def _read_to_end(self) -> None:
        sys.stdin.buffer.raw.read()  # type: ignore[union-attr]
        self._ask(in_a_hurry=True)

    def _ask(self, in_a_hurry: bool) -> None:
        if in_a_hurry:
            self.hurry.set()
        self.asked.set()

"""`tffarm serve`, `worker` and `shutdown`. They import the services only when run, so that others start quickly."""

import atexit
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from threading import Event, Thread
from types import FrameType
from typing import TYPE_CHECKING, Annotated

import typer

from tffarm.client.embedded import require_worker_platform, stop_farm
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
) -> None:
    """Run a farm: the API and one worker."""
    if worker:
        require_worker_platform()
    from tffarm.farm.maintenance import background_maintenance
    from tffarm_api.server import listening, serving, url_of

    farm = _open(data_dir, sandbox)
    with ExitStack() as stack:
        listener = stack.enter_context(listening(farm, host, port))
        own_worker = None
        if worker:
            from tffarm_worker.service.worker import Worker

            own_worker = stack.enter_context(Worker(farm))
        stop = _Stop()
        stack.enter_context(background_maintenance(farm))
        stack.enter_context(serving(farm, listener))
        print(f"tffarm is serving at {url_of(listener)}", flush=True)
        stop.asked.wait()
        if own_worker:
            own_worker.drain(stop.hurry)


@app.command()
def worker(data_dir: DataDir = None, sandbox: SandboxOption = None) -> None:
    """Run a worker for a farm whose API runs elsewhere."""
    require_worker_platform()
    from tffarm.farm.maintenance import background_maintenance
    from tffarm_worker.service.worker import Worker

    farm = _open(data_dir, sandbox)
    with Worker(farm) as running, background_maintenance(farm):
        stop = _Stop()
        logger.info("The worker is ready.")
        stop.asked.wait()
        running.drain(stop.hurry)


@app.command(hidden=True)
def embedded(identity: str, sessions_path: Path, api_descriptor: int, sessions_descriptor: int) -> None:
    """Run the embedded farm, on the sockets that a command has opened for it."""
    # What the farm starts must not keep its sockets open.
    api, listener = (socket.socket(fileno=descriptor) for descriptor in (api_descriptor, sessions_descriptor))
    api.set_inheritable(False)
    listener.set_inheritable(False)
    # A command reads the log when its connection ends, so that must not happen before an error is written.
    atexit.register(listener.close)
    first, _ = listener.accept()
    atexit.register(first.close)
    has_started = Event()
    Thread(target=_exit_if_abandoned, args=(first, has_started), daemon=True).start()
    from tffarm.farm.instance import open_farm
    from tffarm.farm.maintenance import background_maintenance
    from tffarm.farm.sessions import Sessions
    from tffarm_api.server import serving
    from tffarm_worker.service.worker import Worker

    start_logging(logging.WARNING, as_json=False)
    token = secrets.token_urlsafe()
    farm = open_farm(_private_settings(None, token, embedded=True))
    with Worker(farm) as own_worker, background_maintenance(farm), serving(farm, api):
        has_started.set()
        sessions = Sessions(farm, sessions_path, identity=identity, token=token, is_fit=own_worker.is_as_it_started)
        sessions.serve(listener, first, _Stop().asked)
        own_worker.stop_taking_builds()


@app.command()
def shutdown() -> None:
    """Stop the embedded farm, once the commands that use it have ended."""
    print("The embedded farm has stopped." if stop_farm() else "No embedded farm is running.")


@contextmanager
def local_admin(data_dir: Path | None, *, may_create: bool) -> Iterator["Client"]:
    """Serve an API in this process, with no worker, and yield its admin client. Database access implies admin."""
    from tffarm.client.http import Client
    from tffarm.farm.instance import DATABASE_FILE, open_farm
    from tffarm_api.server import listening, serving, url_of

    start_logging(logging.CRITICAL, as_json=False)
    token = secrets.token_urlsafe()
    settings = _private_settings(data_dir, token)
    if not (settings.database_url or (settings.data_dir / DATABASE_FILE).exists()):
        if not may_create:
            raise InvalidInputError(f"{settings.data_dir} holds no farm. Name one with --data-dir or TFFARM_URL.")
        print(f"Starting a new farm's data in {settings.data_dir}.", file=sys.stderr)
    farm = open_farm(settings)
    with (
        listening(farm, "127.0.0.1", 0) as listener,
        serving(farm, listener),
        Client(url_of(listener), token) as client,
    ):
        yield client


def working_sandbox(settings: "Settings") -> str:
    """Return the name of the sandbox that a worker would use on this machine."""
    require_worker_platform()
    from tempfile import TemporaryDirectory

    from tffarm_worker.sandboxes.choice import choose_backend, shared_tools

    with TemporaryDirectory() as scratch:
        backend = choose_backend(settings, shared_tools(settings), Path(scratch), "doctor")
        backend.close()
    return backend.name


def _exit_if_abandoned(starter: socket.socket, has_started: Event) -> None:
    """End a farm whose command has ended before it could start, so that a start that hangs holds up nobody."""
    with suppress(OSError):
        starter.recv(1, socket.MSG_PEEK)
    if not has_started.is_set():
        os._exit(1)


def _open(data_dir: Path | None, sandbox: Sandbox | None) -> "Farm":
    from tffarm.farm.instance import open_farm
    from tffarm.settings import read_settings

    settings = read_settings(data_dir=data_dir, sandbox=sandbox and sandbox.value)
    start_logging(settings.log_level.upper(), as_json=settings.log_format == "json")
    return open_farm(settings)


def _private_settings(data_dir: Path | None, token: str, *, embedded: bool = False) -> "Settings":
    """Return the settings of an API that serves only the commands of its own user, who have this token."""
    from pydantic import SecretStr

    from tffarm.settings import read_settings

    hosts = ["127.0.0.1", "localhost"]
    return read_settings(data_dir=data_dir, admin_token=SecretStr(token), allowed_hosts=hosts, embedded=embedded)


class _Stop:
    """Turns signals into events. SIGTERM sets `asked`, and Ctrl-C or a second SIGTERM also sets `hurry`."""

    def __init__(self) -> None:
        self.asked = Event()
        self.hurry = Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # The handler interrupts a thread that may hold an event's lock.
        Thread(target=self._ask, args=(number == signal.SIGINT or self.asked.is_set(),), daemon=True).start()

    def _ask(self, in_a_hurry: bool) -> None:
        if in_a_hurry:
            self.hurry.set()
        self.asked.set()

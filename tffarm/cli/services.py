"""`tffarm serve` and `tffarm worker`. They import the services only when run, so that other commands start quickly."""

import logging
import signal
import sys
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, Annotated

import typer

from tffarm.errors import InvalidInputError

app = typer.Typer()

if TYPE_CHECKING:
    from tffarm.farm import Farm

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
    from tffarm_api.server import listening, serving

    _log(logging.WARNING if embedded else logging.INFO)
    farm = _open(data_dir, sandbox)
    with ExitStack() as stack:
        listener = stack.enter_context(listening(farm, host, port))
        if worker:
            from tffarm_worker.worker import Worker

            stack.enter_context(Worker(farm, is_passing=embedded))
        url = stack.enter_context(serving(farm, listener))
        print(url if embedded else f"tffarm is serving at {url}", flush=True)
        _wait_for_stop(or_end_of_input=embedded)


@app.command()
def worker(data_dir: DataDir = None, sandbox: SandboxOption = None) -> None:
    """Run a worker for a farm whose API runs elsewhere."""
    from tffarm_worker.worker import Worker

    _log(logging.INFO)
    with Worker(_open(data_dir, sandbox)):
        logger.info("The worker is ready.")
        _wait_for_stop()


def _open(data_dir: Path | None, sandbox: Sandbox | None) -> "Farm":
    from pydantic import ValidationError
    from pydantic_settings import SettingsError

    from tffarm.farm import open_farm
    from tffarm.settings import Settings

    try:
        settings = Settings()
    except ValidationError as error:
        problems = (f"TFFARM_{str(problem['loc'][0]).upper()}: {problem['msg']}." for problem in error.errors())
        raise InvalidInputError(" ".join(problems)) from error
    except SettingsError as error:
        raise InvalidInputError(f"Lists and tables in TFFARM_* settings are written as JSON: {error}.") from error
    given = {"data_dir": data_dir, "sandbox": sandbox and sandbox.value}
    return open_farm(settings.model_copy(update={name: value for name, value in given.items() if value}))


def _log(level: int) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for name in ("tffarm", "tffarm_api", "tffarm_worker"):
        logging.getLogger(name).setLevel(level)


def _wait_for_stop(*, or_end_of_input: bool = False) -> None:
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: stop.set())

    def read_to_end() -> None:
        sys.stdin.buffer.raw.read()  # type: ignore[union-attr]
        stop.set()

    if or_end_of_input:
        Thread(target=read_to_end, daemon=True).start()
    stop.wait()

"""`tffarm doctor`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tffarm.cli import options
from tffarm.cli.admin_connection import is_remote
from tffarm.cli.doctor.checks import Check, check
from tffarm.cli.doctor.remote import examine_farm
from tffarm.cli.services import DataDir, SandboxOption, working_sandbox
from tffarm.client.connection import connect

app = typer.Typer()


@app.command()
def doctor(
    data_dir: DataDir = None,
    sandbox: SandboxOption = None,
    worker: Annotated[bool, typer.Option(help="Also check what only a worker needs.")] = True,
    as_json: options.Json = False,
) -> None:
    """Check the farm that TFFARM_URL names, or else that this machine can run one. Exits with 1 if not."""
    checks = []
    for result in _remote() if is_remote(data_dir) else _local(data_dir, sandbox and sandbox.value, worker):
        checks.append(result)
        if not as_json:
            print(f"{result.status:<8}{result.name:<15}{result.detail}", flush=True)
    if as_json:
        print(json.dumps([asdict(result) for result in checks], indent=2))
    raise typer.Exit(1 if any(result.status == "failed" for result in checks) else 0)


def _remote() -> Iterator[Check]:
    with connect() as client:
        yield from examine_farm(client)


def _local(data_dir: Path | None, sandbox: str | None, with_worker: bool) -> Iterator[Check]:
    from tffarm.cli.doctor.local import examine_machine
    from tffarm.settings import read_settings

    settings = read_settings(data_dir=data_dir, sandbox=sandbox)
    yield from examine_machine(settings)
    if with_worker:
        yield check("sandbox", lambda: working_sandbox(settings))

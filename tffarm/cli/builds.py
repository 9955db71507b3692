"""`tffarm builds`, `show`, `logs` and `cancel`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from tffarm.cli import options
from tffarm.cli.admin_connection import connect_without_worker
from tffarm.cli.progress import print_build, write
from tffarm.cli.reports import CONTROLS
from tffarm.client.connection import connect
from tffarm.client.destinations import downloads_of
from tffarm.client.embedded import is_farm_running
from tffarm.results import State

app = typer.Typer()

BuildId = Annotated[str, typer.Argument(metavar="ID")]


@app.command()
def builds(
    state: State | None = None,
    kind: str | None = None,
    tensorflow: Annotated[str | None, typer.Option(metavar="VERSION")] = None,
    cuda: Annotated[str | None, typer.Option(metavar="VERSION", help="A version, or cpu.")] = None,
    platform: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    limit: int = 20,
    after: Annotated[str | None, typer.Option(metavar="ID", help="List only builds older than this.")] = None,
    as_json: options.Json = False,
) -> None:
    """List builds, newest first."""
    with connect_without_worker() as client:
        page = client.builds(
            limit=limit, after=after, state=state, kind=kind, tensorflow=tensorflow, cuda=cuda, platform=platform
        )
    if as_json:
        print(page.model_dump_json(indent=2))
        return
    table = Table(Column("ID", no_wrap=True), "Created", "State", "Target", "Files", box=None, pad_edge=False)
    for build in page.builds:
        files = ", ".join(artifact.name for artifact in build.artifacts)
        state_shown = "evicted" if build.evicted_at else build.state
        files += f" ({build.evidence})" if build.evidence else ""
        table.add_row(build.id, f"{build.created_at.astimezone():%b %d %H:%M}", state_shown, str(build.target), files)
    # In a pipe, each build is one line.
    Console(markup=False, width=None if sys.stdout.isatty() else 10_000).print(table)


@app.command()
def show(
    build_id: BuildId,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="DIR", help="Download its files.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show a build, with its request and its link checks or its failure."""
    with connect_without_worker() as client:
        build = client.get(build_id)
        written = write(client, downloads_of(build, output)) if output else []
    if build.request and not as_json:
        print(f"Request: {json.dumps(build.request, ensure_ascii=False)}".translate(CONTROLS))
    print_build(build, written, as_json=as_json)


@app.command()
def logs(
    build_id: BuildId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until it ends.")] = False,
) -> None:
    """Print a build's log."""
    # Only a farm can end a build that an earlier one has left unfinished.
    with connect() if follow and not is_farm_running() else connect_without_worker() as client:
        # client.get fails at once if there is no farm or no such build.
        for text in client.log(client.get(build_id), follow=follow):
            print(text.translate(CONTROLS), end="", flush=True)


@app.command()
def cancel(
    build_id: BuildId,
    force: Annotated[bool, typer.Option("--force", help="Cancel it even if others requested it. Admins only.")] = False,
    as_json: options.Json = False,
) -> None:
    """Withdraw your request for a build. It stops when nobody else wants it."""
    with connect_without_worker() as client:
        build = client.cancel(build_id, force=force)
    if as_json:
        print(build.model_dump_json(indent=2))
    elif build.state.has_ended:
        print(f"Build {build.id} {'is' if build.state == State.CANCELLED else 'had already'} {build.state}.")
    else:
        print(f"Build {build.id} goes on, since others asked for it too.")

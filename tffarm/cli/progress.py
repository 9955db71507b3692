"""Follows a build from the command line: streams its log, downloads its files and prints its result."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import typer
from rich.console import Console

from tffarm.cli.reports import CONTROLS, print_findings, print_link_check
from tffarm.client.destinations import Download
from tffarm.client.http import Client
from tffarm.errors import FarmError, UnavailableError
from tffarm.results import Build, State

_LARGE_BYTES = 20 << 20


def follow(client: Client, build: Build) -> Build:
    """Stream a build's log to standard error, and return the build once it has ended. Ctrl-C cancels it."""
    if build.notice:
        print(build.notice, file=sys.stderr)
    if not build.state.has_ended:
        # The log is shared, so it lacks this request's own warnings. Those of a build that somebody else has started
        # are mixed with the worker's, which the log does have, so they are left to the final report.
        if not (build.cached and build.attempts):
            for warning in build.warnings:
                print(f"{warning.severity}: {warning.message}".translate(CONTROLS), file=sys.stderr)
        with cancelling_on_interrupt(client, [build]):
            try:
                for text in client.log(build.id, follow=True):
                    print(text.translate(CONTROLS), end="", file=sys.stderr, flush=True)
            except UnavailableError:
                # The result does not depend on the log. If the farm itself is still unreachable, this raises.
                client.get(build)
    with cancelling_on_interrupt(client, [build]):
        return client.wait(build)


@contextmanager
def cancelling_on_interrupt(client: Client, builds: Iterable[Build]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        for build in builds:
            with suppress(FarmError):
                client.cancel(build, only_this=True)
        raise


def write(client: Client, downloads: Sequence[Download]) -> list[Path]:
    """Download the files, with a progress bar if they are large, and return their paths."""
    total = sum(one.artifact.size for one in downloads if not one.link_name)
    if total < _LARGE_BYTES or not sys.stderr.isatty():
        return client.download_all(downloads)
    from rich.progress import BarColumn, DownloadColumn, Progress

    with Progress("Downloading", BarColumn(), DownloadColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)
        return client.download_all(downloads, lambda size: bar.advance(task, size))


def conclude(build: Build, written: Sequence[Path] = (), *, as_json: bool) -> NoReturn:
    """Print the build's result and exit, with status 1 unless it succeeded."""
    print_build(build, written, as_json=as_json)
    raise typer.Exit(0 if build.state == State.SUCCEEDED else 1)


def print_build(build: Build, written: Sequence[Path] = (), *, as_json: bool = False) -> None:
    if as_json:
        print(build.model_dump_json(indent=2))
        return
    console = Console()
    for artifact in build.artifacts:
        # Every report carries the build's warnings, which are printed once, below.
        own = [finding for finding in artifact.link_check.findings if finding not in build.warnings]
        print_link_check(artifact.link_check.model_copy(update={"findings": own}), console)
    if build.failure:
        print(build.failure.message.translate(CONTROLS))
        print_findings([*build.warnings, *(f for f in build.failure.findings if f not in build.warnings)], console)
    else:
        print_findings(build.warnings, console)
    if build.origin:
        print(f"From {build.origin}".translate(CONTROLS))
    state = f"{build.state} ({build.failure.kind})" if build.failure else build.state
    evidence = f" ({build.evidence})" if build.evidence else ""
    print(f"Build {build.id} {state}{', cached' if build.cached else ''}: {build.target}{evidence}")
    if build.evicted_at:
        print("Its files have been evicted. The same request builds them again.")
    for path in written:
        print(f"Wrote {path}")

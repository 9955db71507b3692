"""Builds one source tree for a matrix of targets."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tffarm.cli.progress import cancelling_on_interrupt, print_build, write
from tffarm.cli.reports import CONTROLS
from tffarm.client.destinations import downloads_of
from tffarm.client.http import Client
from tffarm.client.outages import retry_with_backoff
from tffarm.errors import InvalidInputError
from tffarm.model.names import target_folder
from tffarm.results import Build, DryRun, State, Target

Request = Mapping[str, Any]
Response = TypeVar("Response", Build, DryRun)

_STYLES = {State.SUCCEEDED: "green", State.FAILED: "red", State.CANCELLED: "yellow"}
_AXES = ("tensorflow", "distribution", "cuda", "platform")
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Refusal:
    """A request that the farm refused, and its reason."""

    request: Request
    detail: str


def build(client: Client, requests: Sequence[Request], sources: IO[bytes], output: Path, *, as_json: bool) -> int:
    """Build every request, download each target's files to a folder of its own, and return the exit status."""
    builds, refusals = build_all(client, requests, sources)
    names = folder_names(builds, by_distribution=len({request.get("distribution") for request in requests}) > 1)
    write(client, [file for done in builds for file in downloads_of(done, output / names[done.id])])
    if as_json:
        print_json(builds, refusals)
    else:
        for failed in (done for done in builds if done.failure):
            print_build(failed)
        for folder in dict.fromkeys(output / names[done.id] for done in builds if done.artifacts):
            print(f"Wrote {folder}")
    return 1 if refusals or any(done.state != State.SUCCEEDED for done in builds) else 0


def build_all(client: Client, requests: Sequence[Request], sources: IO[bytes]) -> tuple[list[Build], list[Refusal]]:
    """Submit the requests and wait for their builds. A terminal shows a live table; a pipe gets a line per change."""
    submitted, refusals = _send_each(client, requests, lambda request: client.submit(request, sources))
    builds, console = list(submitted), Console(stderr=True)
    last_printed: dict[str, str] = {}

    def table() -> Table:
        return _table([(build.target, _state(build), _detail(build)) for build in builds], refusals)

    with cancelling_on_interrupt(client, submitted), Live(console=console, auto_refresh=False, transient=True) as live:
        while not all(build.state.has_ended for build in builds):
            if console.is_terminal:
                live.update(table(), refresh=True)
            else:
                for build in builds:
                    line = f"{build.target}: {_state(build)} {_detail(build)}".strip()
                    if last_printed.get(build.id) != line:
                        last_printed[build.id] = line
                        print(line.translate(CONTROLS), file=sys.stderr)
            time.sleep(_POLL_SECONDS)
            builds = [
                b if b.state.has_ended else client.poll(b).model_copy(update={"cached": b.cached}) for b in builds
            ]
    console.print(table())
    return builds, refusals


def dry_run(client: Client, requests: Sequence[Request], sources: IO[bytes], *, as_json: bool) -> int:
    runs, refusals = _send_each(client, requests, lambda request: client.dry_run(request, sources))
    if as_json:
        print_json(runs, refusals)
    else:
        states = {None: "would build", State.SUCCEEDED: "cached"}
        rows = [
            (
                run.target,
                Text(states.get(run.build.state if run.build else None, "under way")),
                " ".join(w.message for w in run.warnings),
            )
            for run in runs
        ]
        Console().print(_table(rows, refusals))
    return 1 if refusals else 0


def folder_names(builds: Sequence[Build], *, by_distribution: bool) -> dict[str, str]:
    """Return a folder name for each build id. Two spellings of one target share a build, and so a folder."""
    names: dict[str, str] = {}
    uses: Counter[str] = Counter()
    for build_id, target in {build.id: build.target for build in builds}.items():
        distribution = target.distribution if by_distribution else "tensorflow"
        name = target_folder(target.tensorflow, target.cuda, distribution=distribution, platform=target.platform)
        uses[name] += 1
        names[build_id] = name if uses[name] == 1 else f"{name}-{uses[name]}"
    return names


def _send_each(
    client: Client, requests: Sequence[Request], send: Callable[[Request], Response]
) -> tuple[list[Response], list[Refusal]]:
    """Send each request, and return the responses and the refusals.

    A matrix often has combinations that cannot exist, such as CUDA on a Mac. The others go ahead.
    """
    responses: list[Response] = []
    refusals = []
    for request in requests:
        try:
            # Retrying is safe, because a repeated request joins the same build. The first request is not retried, so
            # that a missing farm is reported at once.
            seconds = client.outage_seconds if responses else 0
            responses.append(retry_with_backoff(partial(send, request), seconds, retry_farm_errors=False))
        except InvalidInputError as error:
            refusals.append(Refusal(request, str(error)))
    if not responses:
        raise InvalidInputError("\n".join(dict.fromkeys(refusal.detail for refusal in refusals)))
    return responses, refusals


def print_json(responses: Sequence[Build | DryRun], refusals: Sequence[Refusal]) -> None:
    refused = [{"state": "refused", "request": refusal.request, "detail": refusal.detail} for refusal in refusals]
    print(json.dumps([response.model_dump(mode="json") for response in responses] + refused, indent=2))


def _state(build: Build) -> Text:
    is_hit = build.cached and build.state == State.SUCCEEDED
    return Text("cached" if is_hit else build.state, _STYLES.get(build.state, ""))


def _detail(build: Build) -> str:
    if build.failure:
        return build.failure.kind
    if build.state == State.RUNNING and build.steps:
        return build.steps[-1].name
    files = ", ".join(artifact.name for artifact in build.artifacts)
    return build.notice or ": ".join(filter(None, [build.evidence, files]))


def _table(rows: Sequence[tuple[Target, Text, str]], refusals: Sequence[Refusal]) -> Table:
    table = Table("TensorFlow", "Distribution", "CUDA", "Platform", "State", "", box=None, pad_edge=False)
    for target, state, note in rows:
        table.add_row(target.tensorflow, target.distribution, target.cuda or "cpu", target.platform, state, Text(note))
    for refusal in refusals:
        requested = (Text(str(refusal.request.get(name) or "")) for name in _AXES)
        table.add_row(*requested, Text("refused", "red"), Text(refusal.detail))
    return table

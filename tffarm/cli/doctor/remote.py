"""A farm as its clients see it."""

from collections.abc import Iterator

from tffarm.cli.doctor.checks import Check, check, check_full, check_workers
from tffarm.client.http import Client
from tffarm.errors import FarmError
from tffarm.results import Readiness


def examine_farm(client: Client) -> Iterator[Check]:
    try:
        parts = client.readiness()
    except FarmError as error:
        yield Check("farm", "failed", str(error))
        return

    def try_token() -> str:
        client.builds(limit=1)
        return "builds can be read"

    if faults := list(_faults(parts)):
        yield Check("farm", "ok", f"{client.url} answers")
        yield from faults
    else:
        yield Check("farm", "ok", f"{client.url} answers, and so do its database and its store")
    if parts.database:
        yield check("token", try_token)
    if parts.broker:
        yield Check("broker", "ok", "answers")
    else:
        yield Check("broker", "warning", "It does not answer, so builds start up to a second late.")
    if parts.database:
        yield check_workers(parts.workers)


def _faults(parts: Readiness) -> Iterator[Check]:
    for name, answers in (("database", parts.database), ("storage", parts.storage)):
        if not answers:
            yield Check(name, "failed", "It is down: the farm gets no answer from it.")
        elif name in parts.full:
            yield check_full(name)

"""The `tffarm doctor` checks of a running farm, made over HTTP."""

from collections.abc import Iterator

from tffarm.cli.doctor.checks import Check, check, check_full, check_workers
from tffarm.client.http import Client
from tffarm.errors import FarmError
from tffarm.results import Readiness


def examine_farm(client: Client) -> Iterator[Check]:
    try:
        readiness = client.readiness()
    except FarmError as error:
        yield Check("farm", "failed", str(error))
        return

    def try_token() -> str:
        client.builds(limit=1)
        return "builds can be read"

    faults = list(_faults(readiness))
    if faults:
        yield Check("farm", "ok", f"{client.url} answers")
        yield from faults
    else:
        yield Check("farm", "ok", f"{client.url} answers, and so do its database and its store")
    if readiness.database:
        yield check("token", try_token)
    if readiness.broker:
        yield Check("broker", "ok", "answers")
    else:
        yield Check("broker", "warning", "It does not answer, so builds start up to a second late.")
    if readiness.database:
        yield check_workers(readiness.workers)


def _faults(readiness: Readiness) -> Iterator[Check]:
    for name, answers in (("database", readiness.database), ("storage", readiness.storage)):
        if not answers:
            yield Check(name, "failed", "It is down: the farm gets no answer from it.")
        elif name in readiness.full:
            yield check_full(name)

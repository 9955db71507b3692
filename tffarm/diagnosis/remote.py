"""A farm as its clients see it."""

from collections.abc import Iterator

from tffarm.client import Client
from tffarm.diagnosis.checks import Check, check, check_workers
from tffarm.errors import FarmError


def examine_farm(client: Client) -> Iterator[Check]:
    try:
        parts = client.readiness()
    except FarmError as error:
        yield Check("farm", "failed", str(error))
        return

    def try_token() -> str:
        client.builds(limit=1)
        return "builds can be read"

    yield Check("farm", "ok", f"{client.url} answers, and so do its database and its store")
    yield check("token", try_token)
    if parts.broker:
        yield Check("broker", "ok", "answers")
    else:
        yield Check("broker", "warning", "It does not answer, so builds start up to a second late.")
    yield check_workers(parts.workers)

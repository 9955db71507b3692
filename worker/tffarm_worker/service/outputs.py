"""Putting a build's outputs in the blob store, which may be out of service for a while."""

import time
from collections.abc import Sequence

from tffarm.disk.digests import Blob, chunks_of
from tffarm.errors import UnavailableError
from tffarm.farm.db.attempts import StoredArtifact
from tffarm.farm.db.database import DATABASE_ERRORS, is_out_of_room
from tffarm.results import FailureKind
from tffarm_worker.context.build import BuildContext, OutputFile

SECONDS_BETWEEN_TRIES = 1


def store_outputs(context: BuildContext, outputs: Sequence[OutputFile]) -> list[StoredArtifact]:
    with context.journal.step("store", FailureKind.INFRASTRUCTURE):
        return [StoredArtifact(output.name, _store(context, output), output.link_check) for output in outputs]


def outage_reason(error: Exception) -> str:
    """Describe an infrastructure failure to the submitter, without the worker's paths or the database's details."""
    if isinstance(error, UnavailableError):
        return str(error)
    if is_out_of_room(error):
        return f"The {'worker' if isinstance(error, OSError) else 'database'}'s disk is full."
    if isinstance(error, DATABASE_ERRORS):
        return "The database did not answer."
    if isinstance(error, OSError) and error.strerror:
        return f"The worker's system refused: {error.strerror}."
    return f"The worker hit a fault of its own ({type(error).__name__})."


def _store(context: BuildContext, output: OutputFile) -> Blob:
    """Store an output. During an outage, wait about as long as the build took, since that is cheaper than a rebuild."""
    now = time.monotonic()
    deadline = now + max(now - context.journal.started, context.settings.retry_seconds)
    while True:
        try:
            return context.blobs.put(chunks_of(output.path))
        except (UnavailableError, *DATABASE_ERRORS) as error:
            if time.monotonic() > deadline:
                raise
            context.journal.progress(f"{outage_reason(error)} Waiting.")
            time.sleep(SECONDS_BETWEEN_TRIES)

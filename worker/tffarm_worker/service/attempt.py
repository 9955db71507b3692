"""One attempt at a build, from the claim to the published result."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from threading import Event, Thread

from tffarm.disk.digests import Blob, chunks_of
from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.farm.db.attempts import Attempt, Report, StoredArtifact
from tffarm.farm.db.database import DATABASE_ERRORS, cause_of, is_out_of_room
from tffarm.farm.planning.planner import read_plan
from tffarm.model.plan import Plan
from tffarm.results import Failure, FailureKind
from tffarm.settings import Settings
from tffarm_worker.context.build import BuildContext, OutputFile, RebuildNeededError
from tffarm_worker.context.failures import AttemptOverError, BuildFailedError, WorkerLeavingError, failed
from tffarm_worker.context.journal import Journal
from tffarm_worker.recipes import make_outputs

_POLL_SECONDS = 0.2
_SECONDS_BETWEEN_TRIES = 1
_OUTAGES = (UnavailableError, OSError, *DATABASE_ERRORS)

logger = logging.getLogger(__name__)


def run_attempt(
    attempt: Attempt,
    journal: Journal,
    settings: Settings,
    seconds: float,
    open_context: Callable[[Plan], AbstractContextManager[BuildContext]],
) -> bool:
    """Run the build and publish its result. Return False after an infrastructure failure, which is retried."""
    try:
        with _monitored(attempt, journal, settings, seconds), open_context(read_plan(attempt.plan)) as context:
            artifacts = _build(context)
        _publish(journal, "Succeeded.", lambda report: attempt.succeed(report, artifacts))
    except AttemptOverError:
        logger.info("Stopped: it was cancelled, or has gone to another attempt.")
    except WorkerLeavingError:
        _publish(journal, "The worker is stopping. The build goes back to the queue.", attempt.hand_back)
    except RebuildNeededError as error:
        _publish(journal, str(error), partial(attempt.replan, plan=error.plan))
    except BuildFailedError as error:
        _fail(attempt, journal, error.failure)
    except InvalidInputError as error:
        _fail(attempt, journal, Failure(kind=journal.failure_kind, message=str(error)))
    except Exception as error:
        logger.error("Cannot finish: %s", cause_of(error), exc_info=not isinstance(error, _OUTAGES))
        reason, pause = _reason(error), timedelta(seconds=settings.retry_seconds)
        _publish(journal, "", lambda report: attempt.retry(report, reason, settings.max_attempts, pause))
        return False
    return True


def _reason(error: Exception) -> str:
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


def _build(context: BuildContext) -> list[StoredArtifact]:
    plan, journal = context.plan, context.journal
    journal.progress(f"Building for {plan.target}, in the sandbox {context.sandboxes.backend.name}")
    outputs = make_outputs(context)
    with journal.step("store", FailureKind.INFRASTRUCTURE):
        return [StoredArtifact(output.name, _store(context, output), output.link_check) for output in outputs]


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
            context.journal.progress(f"{_reason(error)} Waiting.")
            time.sleep(_SECONDS_BETWEEN_TRIES)


def _fail(attempt: Attempt, journal: Journal, failure: Failure) -> None:
    summary = failure.message.partition("\n")[0]
    _publish(journal, f"Failed ({failure.kind}): {summary}", lambda report: attempt.fail(report, failure))


def _publish(journal: Journal, final_line: str, write: Callable[[Report], bool]) -> None:
    """Write the result, waiting for the database if it is down. A late write is safe: a superseded one is ignored."""
    while True:
        try:
            with journal.reporting(f"{final_line}\n" if final_line else "") as report:
                is_written = write(report)
            break
        except DATABASE_ERRORS as error:
            if journal.is_leaving:
                raise
            logger.debug("The result waits for the database: %s", cause_of(error))
            time.sleep(_SECONDS_BETWEEN_TRIES)
    if not is_written:
        logger.info("Not published: it was cancelled, or has gone to another attempt.")
    elif final_line:
        logger.info("%s", final_line)


@contextmanager
def _monitored(attempt: Attempt, journal: Journal, settings: Settings, seconds: float) -> Iterator[None]:
    """While the block runs, send the log, renew the lease, and stop the build if it is cancelled or times out."""
    done = Event()

    def monitor() -> None:
        renewed, has_database = time.monotonic(), True
        while not done.wait(_POLL_SECONDS):
            now = time.monotonic()
            if attempt.seconds > seconds:
                journal.stop(failed(FailureKind.TIMEOUT, f"The build passed its limit of {seconds:g} seconds."))
            if now - journal.last_written > settings.silence_seconds:
                journal.stop(failed(FailureKind.TIMEOUT, f"No output came for {settings.silence_seconds:g} seconds."))
            try:
                if journal.has_unsent_log or now - renewed > settings.lease_seconds / 4:
                    with journal.reporting() as report:
                        is_current, renewed = attempt.renew(report), now
                else:
                    is_current = attempt.is_current()
            except DATABASE_ERRORS as error:
                if has_database:
                    logger.warning("Going on without the database: %s", cause_of(error))
                has_database = False
                continue
            except Exception as error:
                journal.stop(error)
                return
            has_database = True
            if not is_current:
                journal.stop(AttemptOverError())

    thread = Thread(target=copy_context().run, args=(monitor,), name=f"monitor-{attempt.build_id}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

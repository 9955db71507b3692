"""One attempt at a build, from the claim to the published result."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from threading import Event, Thread

from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.farm.db.attempts import Attempt, Report, StoredArtifact
from tffarm.farm.db.database import DATABASE_ERRORS, cause_of
from tffarm.farm.planning.planner import read_plan
from tffarm.model.plan import Plan
from tffarm.results import Failure, FailureKind
from tffarm.settings import Settings
from tffarm_worker.context.build import BuildContext, RebuildNeededError
from tffarm_worker.context.failures import AttemptOverError, BuildFailedError, WorkerLeavingError, failed
from tffarm_worker.context.journal import Journal
from tffarm_worker.recipes import make_outputs
from tffarm_worker.service.outputs import SECONDS_BETWEEN_TRIES, outage_reason, store_outputs

_POLL_SECONDS = 0.2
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
        reason, pause = outage_reason(error), timedelta(seconds=settings.retry_seconds)
        _publish(journal, "", lambda report: attempt.retry(report, reason, settings.max_attempts, pause))
        return False
    return True


def _build(context: BuildContext) -> list[StoredArtifact]:
    plan, journal = context.plan, context.journal
    journal.progress(f"Building for {plan.target}, in the sandbox {context.sandboxes.backend.name}")
    return store_outputs(context, make_outputs(context))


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
            time.sleep(SECONDS_BETWEEN_TRIES)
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
            if attempt.seconds - journal.untimed_seconds > seconds:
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

"""One attempt at a build, from the claim to the published result."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Event, Thread

from pydantic import ValidationError
from sqlalchemy.exc import OperationalError

from tffarm.builds.attempts import Attempt, StoredArtifact
from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.plan import REVISIONS, Plan
from tffarm.planning.planner import toolchain_digests
from tffarm.results import Failure, FailureKind
from tffarm.settings import Settings
from tffarm.storage.blobs import chunks_of
from tffarm_worker.failures import AttemptOverError, BuildFailedError, WorkerLeavingError, failed
from tffarm_worker.journal import Journal
from tffarm_worker.recipes import make_products
from tffarm_worker.workshop import Workshop

_SECONDS_BETWEEN_LOOKS = 0.2

logger = logging.getLogger(__name__)


def run_attempt(
    attempt: Attempt,
    journal: Journal,
    settings: Settings,
    seconds: float,
    workshop: Callable[[Plan], AbstractContextManager[Workshop]],
) -> None:
    try:
        with _monitored(attempt, journal, settings, seconds), workshop(_plan(attempt)) as shop:
            artifacts = _build(shop)
    except AttemptOverError:
        logger.info("Build %s was cancelled, or has gone to another attempt.", attempt.build_id)
    except WorkerLeavingError:
        with journal.reporting("The worker is stopping. The build goes back to the queue.\n") as report:
            attempt.hand_back(report)
    except BuildFailedError as error:
        _fail(attempt, journal, error.failure)
    except InvalidInputError as error:
        _fail(attempt, journal, Failure(kind=journal.blame, message=str(error)))
    except Exception as error:
        expected = isinstance(error, UnavailableError | OSError)
        logger.error("Build %s could not be finished: %s", attempt.build_id, error, exc_info=not expected)
        reason = str(error) if expected else f"The worker hit a fault of its own ({type(error).__name__})."
        with journal.reporting() as report:
            attempt.retry(report, reason, settings.max_attempts)
    else:
        with journal.reporting("Succeeded.\n") as report:
            if attempt.succeed(report, artifacts):
                logger.info("Build %s succeeded.", attempt.build_id)


def _plan(attempt: Attempt) -> Plan:
    """A worker of another version would store its own result under this one's key."""
    other_version = UnavailableError("The build was planned by another version of tffarm. Submit it again.")
    try:
        plan = Plan.model_validate(attempt.plan)
    except ValidationError as error:
        raise other_version from error
    pins = toolchain_digests(plan.target.platform, plan.cuda)
    if plan.revisions != REVISIONS or not pins.items() <= plan.toolchain.items():
        raise other_version
    return plan


def _build(shop: Workshop) -> list[StoredArtifact]:
    plan, journal = shop.plan, shop.journal
    journal.progress(f"Building for {plan.target}, in the sandbox {shop.sandbox.name}")
    for warning in plan.warnings:
        journal.warn(warning)
    journal.note_input(plan.wheel.filename, plan.wheel.sha256)
    if plan.sources:
        journal.note_input("sources", plan.sources)
    if plan.cuda and plan.cuda.image:
        journal.note_input("image", plan.cuda.image.removeprefix("sha256:"))
    products = make_products(shop)
    with journal.step("store", FailureKind.INFRASTRUCTURE):
        return [StoredArtifact(p.name, shop.blobs.put(chunks_of(p.path)), p.link_check) for p in products]


def _fail(attempt: Attempt, journal: Journal, failure: Failure) -> None:
    with journal.reporting(f"Failed ({failure.kind}): {failure.message.partition(chr(10))[0]}\n") as report:
        attempt.fail(report, failure)
    logger.info("Build %s failed: %s", attempt.build_id, failure.kind)


@contextmanager
def _monitored(attempt: Attempt, journal: Journal, settings: Settings, seconds: float) -> Iterator[None]:
    """Meanwhile: send the log, keep the lease, and stop the work when it is cancelled or out of time."""
    done = Event()

    def monitor() -> None:
        started = renewed = time.monotonic()
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            now = time.monotonic()
            if now - started > seconds:
                journal.stop(failed(FailureKind.TIMEOUT, f"The build passed its {seconds:g} seconds."))
            if now - journal.last_written > settings.silence_seconds:
                journal.stop(failed(FailureKind.TIMEOUT, f"No output came for {settings.silence_seconds:g} seconds."))
            try:
                if journal.has_news or now - renewed > settings.lease_seconds / 4:
                    with journal.reporting() as report:
                        is_current, renewed = attempt.renew(report), now
                else:
                    is_current = attempt.is_current()
            except OperationalError as error:
                logger.warning("Build %s goes on without the database: %s", attempt.build_id, error.orig)
                continue
            if not is_current:
                journal.stop(AttemptOverError())

    thread = Thread(target=monitor, name=f"monitor-{attempt.build_id}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

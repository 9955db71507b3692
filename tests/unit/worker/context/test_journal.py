from contextlib import suppress

import pytest

from tffarm.results import FailureKind
from tffarm_worker.context.failures import AttemptOverError, BuildFailedError, WorkerLeavingError
from tffarm_worker.context.journal import Journal


@pytest.fixture
def journal():
    return Journal(sandbox="none", max_log_size=20)


def report_of(journal):
    with journal.reporting() as report:
        return report


def test_log_text_is_reported_again_until_a_report_is_stored(journal):
    journal.write("one\n")
    with suppress(OSError), journal.reporting():
        raise OSError
    with journal.reporting() as report:
        journal.write("two\n")
    assert (report.log, report_of(journal).log, report_of(journal).log) == ("one\n", "two\n", "")


def test_a_log_past_its_limit_is_cut_and_fails_the_current_step(journal):
    with journal.step("link", FailureKind.COMPILE):
        journal.write("x" * 100)
    assert report_of(journal).log == "==> link\n" + "x" * 11
    with pytest.raises(BuildFailedError, match="TFFARM_MAX_LOG_SIZE") as raised:
        journal.check()
    assert raised.value.failure.kind == FailureKind.COMPILE


def test_stopping_kills_the_open_sandboxes_once_and_keeps_the_first_reason(journal):
    killed = []
    with journal.stoppable(lambda: killed.append("closed")):
        pass
    with journal.stoppable(lambda: killed.append("open")):
        journal.stop(AttemptOverError())
        journal.stop(WorkerLeavingError())
    assert (killed, journal.is_leaving) == (["open"], True)
    with pytest.raises(AttemptOverError):
        journal.progress("more")

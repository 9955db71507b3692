import pytest

from tffarm.results import Failure
from tffarm_worker.context.failures import BuildFailedError, CommandStoppedError
from tffarm_worker.context.shell import Outcome
from tffarm_worker.project.failures import ending, quotation
from tffarm_worker.project.tests import quoting_stopped_tests


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (1, "failed with exit status 1"),
        (128, "failed with exit status 128"),
        (255, "failed with exit status 255"),
        (139, "crashed: Segmentation fault"),
        (-6, "crashed: Aborted"),
    ],
)
def test_a_signal_is_told_from_an_exit_status(status, words):
    assert ending(Outcome(status, "")) == words


@pytest.mark.parametrize(
    "line", ["E       assert 1 == 2", "FAIL: test_sum (a.Test)", "[  FAILED  ] Op.Sum", "Fatal Python error: Aborted"]
)
def test_a_line_that_names_a_failure_is_quoted_however_much_follows(line):
    lines = quotation("\n".join(["start", line, *["noise"] * 1000, "end"]))

    assert lines == [line, "...", *["noise"] * 39, "end"]


def test_a_quotation_is_short_whatever_the_output():
    assert len("".join(quotation(f"FAILED {'x' * 10_000}\n" * 1000))) < 40_000


@pytest.mark.parametrize(("kind", "start"), [("timeout", "did not end"), ("out-of-memory", "were stopped")])
def test_tests_that_reach_a_limit_keep_its_kind_and_are_quoted(kind, start):
    with pytest.raises(BuildFailedError) as raised, quoting_stopped_tests():
        raise CommandStoppedError(Failure(kind=kind, message="A limit."), "test_forever\n")

    assert (raised.value.failure.kind, str(raised.value)) == (kind, f"The tests {start}. A limit.\ntest_forever")

"""Describing a failure of a project's own Python code: of its tests, or of importing its package."""

import re
import signal
from collections.abc import Iterator, Sequence

from tffarm.linkcheck.explanations import explain
from tffarm.linkcheck.report import Finding
from tffarm.results import Target
from tffarm_worker.command.findings import listed, missing_programs, needs_network
from tffarm_worker.context.diagnostics import LINE_LENGTH
from tffarm_worker.context.shell import Outcome

_LAST_LINES = 40
_EARLIER_FAILURES = 20
_SIGNALLED = 128
_ADD_A_PROGRAM = "Correct its path, or add its distribution to `test_requires`. A `command` build also has `packages`."
# The lines in which pytest, unittest, GoogleTest and Python's fault handler name what failed.
_NAMES_A_FAILURE = re.compile(r"(FAILED|ERROR) \S|(FAIL|ERROR): |E {3}|\[ +FAILED +\]|Fatal Python error|==\d+==ERROR")
_NO_MODULE = re.compile(r"No module named '?(\w{1,100})'?$", re.MULTILINE)


def ending(outcome: Outcome) -> str:
    """Say how a process that failed has ended, as the end of a sentence."""
    number = outcome.status - _SIGNALLED if outcome.status > 0 else -outcome.status
    if number in signal.valid_signals():
        return f"crashed: {signal.strsignal(number)}"
    return f"failed with exit status {outcome.status}"


def quotation(output: str) -> list[str]:
    """Return the last lines of the output, after any earlier ones that name a failure."""
    lines = [line[:LINE_LENGTH] for line in output.splitlines() if line.strip()]
    earlier = list(filter(_NAMES_A_FAILURE.match, lines[:-_LAST_LINES]))[:_EARLIER_FAILURES]
    return [*earlier, *(["..."] if lines[:-_LAST_LINES] else []), *lines[-_LAST_LINES:]]


def causes(output: str, target: Target, how_to_add_a_module: str) -> Iterator[Finding]:
    """Yield what the output shows of the cause."""
    yield from explain(output, tensorflow=target.tensorflow)
    yield from missing_programs(output, _ADD_A_PROGRAM)
    if module := _NO_MODULE.search(output):
        message = f"The environment has no Python module {module[1]}."
        yield Finding(code="module-not-found", severity="error", message=message, fix=how_to_add_a_module)
    if needs_network(output):
        yield Finding(
            code="network-needed",
            severity="error",
            message="The project's code tried to reach another machine, and the sandbox has no network.",
            fix="Put the files among the sources, and Python packages in `test_requires`. Loopback works.",
        )


def libraries_replaced(paths: Sequence[str]) -> Finding:
    return Finding(
        code="library-replaced",
        severity="warning",
        message=f"The tests changed or removed {listed(paths)}, so they may not have run what is delivered.",
        fix="Keep `test_command` from building the libraries again. What the tests write is never delivered.",
    )

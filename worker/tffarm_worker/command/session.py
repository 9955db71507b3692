"""Running a request's command, and judging it by what its compilers did as well as by its exit status."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tffarm.results import FailureKind, Target
from tffarm.sources.file_names import is_code
from tffarm.sources.tree import SourceTree
from tffarm_worker.command import findings
from tffarm_worker.command.machine import Machine
from tffarm_worker.command.wrapper.events import Event, EventKind, parse_events
from tffarm_worker.context.failures import BuildFailedError, failed, failed_to_compile
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import SOURCES, Outcome, Shell

_RESULTS = ("compiled", "linked", "linked-library", "failed")
_MAX_WARNINGS = 100


@dataclass(frozen=True)
class CommandRun:
    """What a command printed, and what the compiler wrapper did for it."""

    outcome: Outcome
    events: Sequence[Event]
    target: Target

    def subjects(self, *kinds: EventKind) -> list[str]:
        return list(dict.fromkeys(event.subject for event in self.events if event.kind in kinds))

    @cached_property
    def failures(self) -> dict[str, str]:
        """The errors of each source and output that failed, and that no later attempt made good."""
        last = {event.subject: event for event in self.events if event.kind in _RESULTS}
        return {subject: event.output for subject, event in last.items() if event.kind == "failed"}

    def error(self, message: str, tree: SourceTree) -> BuildFailedError:
        """Return the error for this run, which quotes its compilers' errors or else the end of its output."""
        version = self.target.tensorflow
        if errors := _of_sources(self.failures, tree):
            failure = failed_to_compile(errors, version).failure
            failure = failure.model_copy(update={"message": f"{message}\n{failure.message}"})
        else:
            # Other failures may be a setup.py's probes, which print nothing.
            shown = [text for text in self.failures.values() if text.strip()[-40:] in self.outcome.output]
            is_link = any("linker command failed" in text for text in shown)
            kind = FailureKind.LINK if is_link else FailureKind.COMPILE
            failure = failed(kind, message, self.outcome.output, tensorflow=version).failure
        causes = findings.causes(self.outcome.output, has_cuda=bool(self.target.cuda))
        return BuildFailedError(failure.model_copy(update={"findings": [*causes, *failure.findings]}))


def run_command(shell: Shell, machine: Machine, command: str, target: Target, journal: Journal) -> CommandRun:
    """Run the command at the top of the tree, and warn of what the wrapper put right."""
    outcome = shell.run(["bash", "-c", command], cwd=SOURCES, env=machine.variables)
    events = list(parse_events(shell.read(["cat", machine.layout.events])))
    for warning in list(filter(None, map(findings.correction, dict.fromkeys(events))))[:_MAX_WARNINGS]:
        journal.warn(warning)
    return CommandRun(outcome, events, target)


def require_success(run: CommandRun, tree: SourceTree, *, names_artifacts: bool) -> None:
    """Fail the build if the command failed, or hid that a source does not compile."""
    if not run.outcome.succeeded:
        raise run.error(f"The command failed with exit status {run.outcome.status}.", tree)
    if _of_sources(run.failures, tree) and not names_artifacts:
        advice = "To accept what it did make, name that in `artifacts`."
        raise run.error(f"The command reported success, although a step failed. {advice}", tree)


def warn_of_ignored_failures(run: CommandRun, journal: Journal) -> None:
    steps = [f"{subject}: {_first_error(output.splitlines())}" for subject, output in run.failures.items()]
    steps += [finding.message for finding in findings.missing_programs(run.outcome.output)]
    for step in steps[:_MAX_WARNINGS]:
        journal.warn(findings.failure_ignored(step))


def _of_sources(failures: dict[str, str], tree: SourceTree) -> dict[str, str]:
    return {path: output for path, output in failures.items() if tree.has_file_inside(path) and is_code(path)}


def _first_error(lines: Iterable[str]) -> str:
    return next((line for line in lines if "error" in line or "fatal" in line), "it gave no error message")

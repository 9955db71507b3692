"""Running a request's command, and judging it by what its compilers did as well as by its exit status."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tffarm.results import FailureKind, Target
from tffarm.sources.file_names import SHARED_LIBRARY, is_code
from tffarm.sources.tree import SourceTree
from tffarm_worker.command import findings
from tffarm_worker.command.compilers import EVENTS
from tffarm_worker.command.machine import Machine
from tffarm_worker.command.wrapper.events import Event, EventKind, parse_events
from tffarm_worker.context.failures import BuildFailedError, failed, failed_to_compile
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import Outcome

_RESULTS = ("compiled", "linked", "linked-library", "failed")
_MAX_WARNINGS = 100
# This is outside the tree, or where a setup.py tries out flags.
_TEMPORARY = re.compile(r"^/|(^|/)(temp\b|tmp)[^/]*/")
# Python's ctypes.util.find_library links to such a file to search for a library, as when `uuid` is imported.
_SEARCH = re.compile(r"/.*/tmp\w{8}")
_BUILD_TOOL_FAILED = re.compile(
    r"^(?:g?make(?:\[\d+\])?: \*\*\* |ninja: (?:build stopped|error)|CMake Error).*", re.MULTILINE
)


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

    @property
    def failed_libraries(self) -> list[str]:
        """The shared libraries that the command tried to make, and did not."""
        return [path for path in self.failures if SHARED_LIBRARY.fullmatch(path) and not _TEMPORARY.search(path)]

    def error(self, message: str, tree: SourceTree) -> BuildFailedError:
        """Return the error for this run, which quotes its compilers' errors or else the end of its output."""
        version = self.target.tensorflow
        if errors := _of_sources(self.failures, tree):
            failure = failed_to_compile(errors, version).failure
            failure = failure.model_copy(update={"message": f"{message}\n{failure.message}"})
        else:
            # The command may have hidden a link's errors. Other failures that it hid may be a setup.py's probes.
            output = "\n".join([self.outcome.output, *(self.failures[path] for path in self.failed_libraries)])
            kind = FailureKind.LINK if "linker command failed" in output else FailureKind.COMPILE
            failure = failed(kind, message, output, tensorflow=version).failure
        causes = findings.causes(self.outcome.output, has_cuda=bool(self.target.cuda))
        return BuildFailedError(failure.model_copy(update={"findings": [*causes, *failure.findings]}))


def run_command(machine: Machine, argv: Sequence[str], target: Target, journal: Journal) -> CommandRun:
    """Run a command at the top of the tree, and warn of what the wrapper put right."""
    outcome = machine.run(argv)
    events = list(parse_events(machine.read(["cat", EVENTS], cwd=".")))
    for warning in list(filter(None, map(findings.correction, dict.fromkeys(events))))[:_MAX_WARNINGS]:
        journal.warn(warning)
    return CommandRun(outcome, events, target)


def require_nothing_hidden(run: CommandRun, tree: SourceTree, subject: str, advice: str = "") -> None:
    """Fail the build if a run that reported success hid that a source does not compile or a library does not link."""
    if paths := [*_of_sources(run.failures, tree)] or run.failed_libraries:
        raise run.error(f"{subject} reported success, although it failed at {findings.listed(paths)}.{advice}", tree)


def require_success(run: CommandRun, tree: SourceTree, *, names_artifacts: bool) -> None:
    """Fail the build if the request's command failed, openly or not."""
    if not run.outcome.succeeded:
        raise run.error(f"The command failed with exit status {run.outcome.status}.", tree)
    if not names_artifacts:
        require_nothing_hidden(run, tree, "The command", " To accept what it did make, name that in `artifacts`.")


def warn_of_ignored_failures(run: CommandRun, journal: Journal) -> None:
    failures = {path: output for path, output in run.failures.items() if output and not _SEARCH.fullmatch(path)}
    steps = [f"{subject}: {_first_error(output.splitlines())}" for subject, output in failures.items()]
    steps += [finding.message for finding in findings.missing_programs(run.outcome.output)]
    # make's own error says less than any of those, and usually follows from one.
    for step in (steps or _BUILD_TOOL_FAILED.findall(run.outcome.output))[:_MAX_WARNINGS]:
        journal.warn(findings.failure_ignored(step))


def _of_sources(failures: dict[str, str], tree: SourceTree) -> dict[str, str]:
    return {path: output for path, output in failures.items() if tree.has_file_inside(path) and is_code(path)}


def _first_error(lines: Sequence[str]) -> str:
    return next((line for line in lines if "error" in line or "fatal" in line), lines[0])

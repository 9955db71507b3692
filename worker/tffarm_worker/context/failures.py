"""The exceptions that end an attempt, and the reading of a failed tool's output."""

import re
from collections.abc import Mapping

from tffarm.linkcheck.explanations import explain
from tffarm.results import Failure, FailureKind

_ERROR = re.compile(r"\b(error|fatal)\b[^:\n]{0,20}:", re.IGNORECASE)
_LEAD_IN = re.compile(r"In file included from |\s+from .*[:,]$|.*: In (function|member|instantiation)")
_NO_ROOM = r"(?:No space left on device|Disk quota exceeded)"
# gcc reports even a failed write at a source location. A linker that maps its output file dies of SIGBUS.
_TOOL_OUT_OF_ROOM = re.compile(
    rf"^(?:(?![ \t]|\S+:\d+:).*|.*: fatal error: (?:error writing to|error closing|closing dependency file) .*)"
    rf"(?:{_NO_ROOM}|: Bus error(?: \(core dumped\))?|signal 7 \[Bus error\].*)'?$",
    re.MULTILINE,
)
_ERROR_IN_THE_SOURCES = re.compile(
    r"^.*:\d+: (?:fatal )?error: (?!error writing to|error closing|closing dependency file)"
    r"|(?:undefined|duplicate) (?:symbol|reference)",
    re.MULTILINE,
)
_LINES_QUOTED = 24
_LINE_LENGTH = 400


class BuildFailedError(Exception):
    """The request cannot be built. Trying again would fail the same way."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class AttemptOverError(Exception):
    """The build was cancelled, or has gone to another attempt."""


class WorkerLeavingError(Exception):
    """The worker is shutting down."""


def failed(kind: FailureKind, message: str, output: str = "", *, tensorflow: str | None = None) -> BuildFailedError:
    """Return the error for a failed build. It quotes the first errors of a tool's `output`, and explains known ones."""
    quoted = f"{message}\n{_first_errors(output)}" if output.strip() else message
    findings = explain(output, tensorflow=tensorflow) if output.strip() else []
    return BuildFailedError(Failure(kind=kind, message=quoted, findings=findings))


def failed_to_compile(outputs: Mapping[str, str], tensorflow: str) -> BuildFailedError:
    """Return the error for files that do not compile, given the compiler's output for each by its path."""
    subject = f"{', '.join(outputs)} {'does' if len(outputs) == 1 else 'do'} not compile."
    return failed(FailureKind.COMPILE, subject, "\n".join(outputs.values()), tensorflow=tensorflow)


def tells_of_full_disk(output: str) -> bool:
    """Return whether a tool reports a full disk. Sources can fake the words only inside a compile or link error."""
    return bool(_TOOL_OUT_OF_ROOM.search(output)) and not _ERROR_IN_THE_SOURCES.search(output)


def _first_errors(output: str) -> str:
    lines = output.strip("\n").splitlines()
    first = next((n for n, line in enumerate(lines) if _ERROR.search(line)), max(len(lines) - _LINES_QUOTED, 0))
    start = first
    while start and _LEAD_IN.match(lines[start - 1]):
        start -= 1
    # In a long chain of includes, the first lines name the user's own file.
    chosen = lines[start:first][:2] + lines[first : first + _LINES_QUOTED]
    return "\n".join(line[:_LINE_LENGTH] for line in chosen)

"""The exceptions that end an attempt, and the reading of a failed tool's output."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from tffarm.linkcheck.explanations import explain
from tffarm.results import Failure, FailureKind
from tffarm_worker.context.diagnostics import (
    LEAD_IN,
    LINE_LENGTH,
    Message,
    by_file,
    diagnostics_of,
    quote_errors,
    read_messages,
)

_ERROR = re.compile(r"\b(error|fatal)\b[^:\n]{0,20}:", re.IGNORECASE)
_TOOLS_OWN_ERROR = re.compile(r"^[\w+.-]+: (?:fatal )?error: .*", re.MULTILINE)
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
_FILES_NAMED = 20
_FILES_QUOTED = 100


class BuildFailedError(Exception):
    """The request cannot be built. Trying again would fail the same way."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class CommandStoppedError(BuildFailedError):
    """A limit has ended the build while a command ran."""

    def __init__(self, failure: Failure, output: str) -> None:
        super().__init__(failure)
        self.output = output


class AttemptOverError(Exception):
    """The build was cancelled, or has gone to another attempt."""


class WorkerLeavingError(Exception):
    """The worker is shutting down."""


def failed(kind: FailureKind, message: str, output: str = "", *, tensorflow: str | None = None) -> BuildFailedError:
    """Return the error for a failed build. It quotes the first errors of a tool's `output`, and explains known ones.

    If a compiler's errors are in the output, those of every file are quoted, and are the failure's diagnostics.
    """
    messages = read_messages(output) if kind is FailureKind.COMPILE else []
    failing = [group for group in by_file(messages) if any(one.is_error for one in group)]
    quotations = [quote_errors(group, len(failing)) for group in failing] or [_first_errors(output)]
    failure = Failure(
        kind=kind,
        message=_with_quotations(message, quotations),
        findings=explain(output, tensorflow=tensorflow),
        diagnostics=diagnostics_of(failing),
    )
    return BuildFailedError(failure)


def failed_to_compile(outputs: Mapping[str, str], tensorflow: str) -> BuildFailedError:
    """Return the error for files that do not compile, given the compiler's output for each by its path."""
    more = f" and {len(outputs) - _FILES_NAMED} more" if len(outputs) > _FILES_NAMED else ""
    subject = f"{', '.join(islice(outputs, _FILES_NAMED))}{more} {'does' if len(outputs) == 1 else 'do'} not compile."
    messages = [read_messages(output) for output in outputs.values()]
    quotations = [
        _quote_file(of_file, output, len(outputs)) for of_file, output in zip(messages, outputs.values(), strict=True)
    ]
    failure = Failure(
        kind=FailureKind.COMPILE,
        message=_with_quotations(subject, quotations),
        findings=explain("\n".join(outputs.values()), tensorflow=tensorflow),
        diagnostics=diagnostics_of(messages),
    )
    return BuildFailedError(failure)


def tells_of_full_disk(output: str) -> bool:
    """Return whether a tool reports a full disk. Sources can fake the words only inside a compile or link error."""
    return bool(_TOOL_OUT_OF_ROOM.search(output)) and not _ERROR_IN_THE_SOURCES.search(output)


def _quote_file(messages: Sequence[Message], output: str, files: int) -> str:
    """Quote one file's errors. Some have no line, such as an unknown flag or a compiler that was killed."""
    located = quote_errors(messages, files)
    if not located:
        return _first_errors(output)
    unlocated = _TOOLS_OWN_ERROR.search(output)
    return f"{located}\n{unlocated[0][:LINE_LENGTH]}" if unlocated else located


def _with_quotations(message: str, quotations: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(filter(str.strip, quotations)))
    more = ["The log has the errors of the other files."] if distinct[_FILES_QUOTED:] else []
    return "\n".join([message, *distinct[:_FILES_QUOTED], *more])


def _first_errors(output: str) -> str:
    lines = output.strip("\n").splitlines()
    first = next((n for n, line in enumerate(lines) if _ERROR.search(line)), max(len(lines) - _LINES_QUOTED, 0))
    start = first
    while start and LEAD_IN.match(lines[start - 1]):
        start -= 1
    # In a long chain of includes, the first lines name the user's own file.
    chosen = lines[start:first][:2] + lines[first : first + _LINES_QUOTED]
    return "\n".join(line[:LINE_LENGTH] for line in chosen)

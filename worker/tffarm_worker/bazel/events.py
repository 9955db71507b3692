"""Bazel's build event stream: the log and its progress as they come, and what was made or what failed."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from tffarm.errors import InvalidInputError

_MAX_EVENT_BYTES = 64 << 20
_LINES_KEPT = 2000
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\0\r]")


class _Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Named(_Message):
    id: str = ""
    label: str = ""
    name: str = ""
    uri: str = ""


class _Id(_Message):
    named_set: _Named | None = None
    target_configured: _Named | None = None
    target_completed: _Named | None = None
    test_summary: _Named | None = None


class _Files(_Message):
    name: str = ""
    files: list[_Named] = []
    file_sets: list[_Named] = []


class _Details(_Message):
    """The fields that matter here, of whichever payload an event has."""

    stdout: str | _Named = ""
    stderr: str | _Named = ""
    success: bool = False
    label: str = ""
    type: str = ""
    target_kind: str = ""
    overall_status: str = ""
    output_group: list[_Files] = []


class _Event(_Message):
    id: _Id = _Id()
    progress: _Details | None = None
    action: _Details | None = None
    configured: _Details | None = None
    completed: _Details | None = None
    test_summary: _Details | None = None
    named_set_of_files: _Files | None = None
    last_message: bool = False


@dataclass(frozen=True)
class Output:
    label: str
    rule: str
    path: str
    """The file's path in the sandbox."""


@dataclass(frozen=True)
class FailedAction:
    label: str
    mnemonic: str


class Events:
    """Reads one run's stream. The workspace's own code could have written any of it."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self.failed_actions: list[FailedAction] = []
        self.failed_tests: list[str] = []
        self.passed_tests: list[str] = []
        self.is_complete = False
        self._log = log
        self._unread = bytearray()
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._sets: dict[str, _Files] = {}
        self._rules: dict[str, str] = {}
        self._groups: dict[str, list[_Files]] = {}

    @property
    def text(self) -> str:
        """The end of what Bazel printed."""
        return "".join(self._lines)

    def feed(self, data: bytes) -> None:
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            try:
                for line in lines:
                    self._read(_Event.model_validate_json(line.decode(errors="replace")))
            except ValidationError as error:
                raise InvalidInputError("Something in the build has damaged Bazel's event stream.") from error
        if len(self._unread) > _MAX_EVENT_BYTES:
            raise InvalidInputError(f"One of Bazel's events passes the limit of {_MAX_EVENT_BYTES:,} bytes.")

    def outputs(self) -> Iterator[Output]:
        for label, groups in sorted(self._groups.items()):
            waiting = [group for group in groups if group.name == "default"]
            seen: set[str] = set()
            while waiting:
                files = waiting.pop()
                unseen = {child.id for child in files.file_sets} & self._sets.keys() - seen
                seen |= unseen
                waiting += [self._sets[name] for name in sorted(unseen)]
                for file in files.files:
                    yield Output(label, self._rules.get(label, ""), unquote(file.uri.removeprefix("file://")))

    def _read(self, event: _Event) -> None:
        self.is_complete |= event.last_message
        if event.progress:
            text = _ESCAPES.sub("", f"{event.progress.stderr}{event.progress.stdout}")
            self._lines.extend(text.splitlines(keepends=True))
            self._log(text)
        if event.action and not event.action.success:
            self.failed_actions.append(FailedAction(event.action.label, event.action.type))
        if event.id.named_set and event.named_set_of_files:
            self._sets[event.id.named_set.id] = event.named_set_of_files
        if event.id.target_configured and event.configured:
            self._rules[event.id.target_configured.label] = event.configured.target_kind.removesuffix(" rule")
        if event.id.target_completed and event.completed:
            self._groups.setdefault(event.id.target_completed.label, []).extend(event.completed.output_group)
        if event.id.test_summary and event.test_summary:
            has_passed = event.test_summary.overall_status in ("PASSED", "FLAKY")
            (self.passed_tests if has_passed else self.failed_tests).append(event.id.test_summary.label)

"""The journal of one attempt: its log, steps, warnings and provenance, and the means to stop it."""

import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from threading import RLock

from tffarm.farm.db.attempts import Report
from tffarm.linkcheck.report import Finding
from tffarm.results import FailureKind, Provenance, Step
from tffarm_worker.context.failures import WorkerLeavingError, failed


class Journal:
    """Records an attempt's progress until it is reported to the database. Any thread may use it."""

    def __init__(self, *, sandbox: str, max_log_size: int) -> None:
        self._lock = RLock()
        self._sandbox = sandbox
        self._max_log_size = max_log_size
        self._log_size = 0
        self._unsent: list[str] = []
        self._steps: list[Step] = []
        self._inputs: dict[str, str] = {}
        self._commands: list[str] = []
        self._stoppers: list[Callable[[], None]] = []
        self._stopped_by: Exception | None = None
        self.is_leaving = False
        self.warnings: list[Finding] = []
        self.failure_kind = FailureKind.DEPENDENCY
        """The failure kind to report if the current step exceeds a limit."""
        self.started = self.last_written = time.monotonic()
        self._untimed_seconds = 0.0
        self._untimed_since: float | None = None

    @contextmanager
    def step(self, name: str, failure_kind: FailureKind) -> Iterator[None]:
        """Log and time a step of the build."""
        self.progress(f"==> {name}")
        started = time.monotonic()
        with self._lock:
            position, self.failure_kind = len(self._steps), failure_kind
            self._steps.append(Step(name=name, started_at=datetime.now(UTC), seconds=None))
        try:
            yield
        finally:
            seconds = round(time.monotonic() - started, 3)
            self._steps[position] = self._steps[position].model_copy(update={"seconds": seconds})

    @contextmanager
    def stage(self) -> Iterator[Callable[[], Report]]:
        """Keep what a stage records apart from what came before it, and yield a function that reports only that."""
        with self._lock:
            warnings, inputs, steps, commands = self.warnings, self._inputs, len(self._steps), len(self._commands)
            self.warnings, self._inputs = [], {}
        try:
            yield lambda: self._report("", steps, commands)
        finally:
            with self._lock:
                self.warnings = [*warnings, *(warning for warning in self.warnings if warning not in warnings)]
                self._inputs = inputs | self._inputs

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """Keep the block from counting towards the build's time limit. The limit on silence still holds."""
        self._untimed_since = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self._untimed_seconds, self._untimed_since = self.untimed_seconds, None

    @property
    def untimed_seconds(self) -> float:
        with self._lock:
            return self._untimed_seconds + (time.monotonic() - self._untimed_since if self._untimed_since else 0)

    def progress(self, message: str) -> None:
        """Log a line, or raise if the attempt has been stopped."""
        self.check()
        self.write(f"{message}\n")

    def write(self, text: str) -> None:
        data = text.encode(errors="replace")
        with self._lock:
            room = self._max_log_size - self._log_size
            self._log_size += len(data)
            self.last_written = time.monotonic()
            if data and room > 0:
                self._unsent.append(data[:room].decode(errors="ignore"))
        if len(data) > room >= 0:
            limit = f"{self._max_log_size:,} bytes (TFFARM_MAX_LOG_SIZE)"
            self.stop(failed(self.failure_kind, f"The log passed the limit of {limit}."))

    def warn(self, finding: Finding) -> None:
        with self._lock:
            if finding in self.warnings:
                return
            self.warnings.append(finding)
        self.write(f"{finding.severity}: {finding.message}\n")

    def note_input(self, name: str, sha256: str) -> None:
        with self._lock:
            self._inputs[name] = sha256

    def has_input(self, name: str) -> bool:
        return name in self._inputs

    def adopt(self, inputs: Mapping[str, str], warnings: Sequence[Finding]) -> None:
        """Record the inputs and the warnings of an earlier build whose result this one uses."""
        with self._lock:
            self._inputs.update(inputs)
        for warning in warnings:
            self.warn(warning)

    def note_command(self, command: Sequence[str]) -> None:
        with self._lock:
            self._commands.append(shlex.join(command))

    @property
    def has_unsent_log(self) -> bool:
        return bool(self._unsent)

    @contextmanager
    def reporting(self, final_line: str = "") -> Iterator[Report]:
        """Yield a report to store. Its log text counts as sent only if the block ends without an error."""
        with self._lock:
            count = len(self._unsent)
            # PostgreSQL stores no NUL.
            report = self._report("".join([*self._unsent, final_line]).replace("\0", ""))
        yield report
        with self._lock:
            del self._unsent[:count]

    def stop(self, reason: Exception) -> None:
        """Kill the attempt's sandboxes. From now on, `check` raises the first reason that was given."""
        with self._lock:
            stoppers = [] if self._stopped_by else list(self._stoppers)
            self._stopped_by = self._stopped_by or reason
            if isinstance(reason, WorkerLeavingError):
                self.is_leaving = True
        for stopper in stoppers:
            stopper()

    def check(self) -> None:
        if self._stopped_by:
            raise self._stopped_by

    @contextmanager
    def stoppable(self, stopper: Callable[[], None]) -> Iterator[None]:
        """Call `stopper` if the attempt is stopped during the block."""
        with self._lock:
            self.check()
            self._stoppers.append(stopper)
        try:
            yield
        finally:
            with self._lock:
                self._stoppers.remove(stopper)

    def _report(self, log: str, first_step: int = 0, first_command: int = 0) -> Report:
        with self._lock:
            provenance = Provenance(inputs=self._inputs, sandbox=self._sandbox, commands=self._commands[first_command:])
            return Report(log=log, steps=self._steps[first_step:], warnings=list(self.warnings), provenance=provenance)

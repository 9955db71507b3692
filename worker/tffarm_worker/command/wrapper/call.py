"""One call of the wrapper: running its tools, and keeping what it has to tell the worker."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tffarm_worker.command.wrapper.events import Event, EventKind
from tffarm_worker.command.wrapper.invocation import Invocation, is_operand
from tffarm_worker.command.wrapper.layout import Layout
from tffarm_worker.toolchain.driver.caches.calls import Completed
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.policy import Override
from tffarm_worker.toolchain.driver.processes import pass_on

_PROBE = re.compile(
    r"CMakeFiles/(CMakeTmp|CMakeScratch|\d[\d.]+|Find\w+)(/|$)|(^|/)(conftest\b|cmTC_|__cmake_|meson-private/)"
)
_LOCATION = re.compile(r"^(In file included from |\s+from |)([^\s:(][^:(\n]*)(?=:\d+[:,]|\(\d+\):)", re.MULTILINE)
_MAX_RECORDED_CHARACTERS = 64 << 10


@dataclass(frozen=True, kw_only=True)
class Call:
    """The command line, the target, and the events so far."""

    invocation: Invocation
    config: DriverConfig
    layout: Layout
    events: list[Event] = field(default_factory=list)

    @property
    def is_probe(self) -> bool:
        """Whether CMake or autoconf is only finding out what works. A probe must fail where it would elsewhere."""
        sources = [source.path for source in self.invocation.sources]
        others = [flag.name for flag in self.invocation.flags if is_operand(flag)]
        paths = [str(Path.cwd()), self.invocation.output or "", *sources, *others]
        return any(map(_PROBE.search, paths)) or any(path in ("-", "/dev/null") for path in sources)

    def tell(self, kind: EventKind, subject: object) -> None:
        self.events.append(Event(kind, str(subject)))

    def override(self, override: Override) -> None:
        self.tell("flag-overridden", override)

    def finish(self, kind: EventKind, path: str, result: Completed) -> int:
        """Pass on the output of the attempt that counts, record how it went, and return its exit status."""
        if result.returncode:
            text = result.stderr.decode(errors="replace")[:_MAX_RECORDED_CHARACTERS] or "It gave no error message."
            from_top = _LOCATION.sub(lambda match: match[1] + self._name_of(match[2]), text)
            self.events.append(Event("failed", self.layout.name_of(path), from_top))
        else:
            self.tell(kind, self.layout.name_of(path))
        return pass_on(result)

    def _name_of(self, text: str) -> str:
        return self.layout.name_of(text) if len(text) < 255 and Path(text).is_file() else text

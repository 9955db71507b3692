"""What a recipe may assume of a sandbox, whichever it is."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol

WORK = PurePosixPath("/work")
NOBODY = 65534

Resource = Literal["memory", "disk", "processes"]
Sink = Callable[[bytes], None]


@dataclass(frozen=True, kw_only=True)
class SandboxSpec:
    memory: int
    disk: int
    processes: int
    cpus: int
    image: str | None = None
    """An operator's image, in place of the farm's own root."""
    on_disk: bool = False
    """For a work folder too large for memory."""
    volume: int | None = None
    """The limit on such a folder, if that is not `disk`."""

    @property
    def work_limit(self) -> int:
        return (self.on_disk and self.volume) or self.disk


@dataclass(frozen=True, kw_only=True)
class Command:
    argv: Sequence[str]
    cwd: PurePosixPath
    stdout: Sink
    stderr: Sink
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: Iterable[bytes] | None = None


class Sandbox(Protocol):
    """One build's place: an empty work folder, the tools folder read-only, and no network. It is used once."""

    @property
    def work(self) -> PurePosixPath: ...

    def execute(self, command: Command) -> int:
        """The exit status. Several commands may run at once."""

    def exhausted(self) -> Resource | None:
        """The limit that something in the sandbox has run into."""

    def kill(self) -> None: ...


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def path(self, tool: Path) -> PurePosixPath:
        """Where a sandbox sees something of the tools folder."""

    def open(self, spec: SandboxSpec, label: str) -> AbstractContextManager[Sandbox]: ...

    def prewarm(self, spec: SandboxSpec) -> None:
        """Get ready to open such a sandbox quickly."""

    def owners(self) -> set[str]:
        """The workers, of any farm, that have sandboxes here which could outlast them."""

    def remove_sandboxes(self, worker: str) -> None: ...

    def close(self) -> None: ...

"""The interface that every sandbox and its back end implement."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol

WORK = PurePosixPath("/work")
USR = PurePosixPath("/usr")
IMAGE_TOOLKIT = USR / "local/cuda"
NOBODY = 65534

Resource = Literal["memory", "disk", "processes"]
Sink = Callable[[bytes], None]


@dataclass(frozen=True, kw_only=True)
class SandboxSpec:
    """The limits and the image of a sandbox."""

    memory: int
    disk: int
    processes: int
    cpus: int
    image: str | None = None
    """A container image with a CUDA toolkit, to use instead of the default root file system."""
    on_disk: bool = False
    """Whether the work folder is on disk, because it may be too large for memory."""
    volume: int | None = None
    """The size limit of a work folder on disk. Without it, `disk` applies."""
    has_empty_usr: bool = False
    """Whether the sandbox gets a /usr of its own to fill, for build files that name programs by their usual paths.

    An image keeps its /usr, and only the `bin` of its CUDA toolkit is empty.
    """
    gpus: str | None = None
    """The GPUs to give the sandbox, as TFFARM_GPUS names them."""

    @property
    def work_limit(self) -> int:
        return self.volume if self.on_disk and self.volume else self.disk


@dataclass(frozen=True, kw_only=True)
class Command:
    argv: Sequence[str]
    cwd: PurePosixPath
    stdout: Sink
    stderr: Sink
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: Iterable[bytes] | None = None
    may_start_early: bool = False
    """Whether a spare sandbox may start it for the next build, whoever's that is.

    Until its input comes, it must run only trusted code, read only the tools folder, and write nothing.
    """


class Sandbox(Protocol):
    """A single-use environment with an empty work folder, the tools folder read-only, and no network."""

    @property
    def work(self) -> PurePosixPath: ...

    @property
    def usr(self) -> PurePosixPath:
        """The folder that `has_empty_usr` asks for. Where /usr cannot be covered, it is in the work folder."""

    def execute(self, command: Command) -> int:
        """Run a command and return its exit status. Several commands may run at once."""

    def exhausted(self) -> Resource | None:
        """Return the resource whose limit the sandbox has reached, if any."""

    def kill(self) -> None: ...


class Backend(Protocol):
    """Opens sandboxes of one type: Docker, bubblewrap or none."""

    @property
    def name(self) -> str: ...

    def path(self, tool: Path) -> PurePosixPath:
        """Translate a path in the tools folder to the one that a sandbox sees."""

    def open(self, spec: SandboxSpec, label: str) -> AbstractContextManager[Sandbox]: ...

    def prewarm(self, spec: SandboxSpec) -> None:
        """Prepare a sandbox in the background, so that the next `open` with this spec is fast."""

    def owners(self) -> set[str]:
        """Return the names of the workers, of any farm, whose sandboxes on this machine could outlive them."""

    def remove_sandboxes(self, worker: str) -> None: ...

    def close(self) -> None: ...

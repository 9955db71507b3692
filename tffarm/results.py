"""What the farm answers. docs/api.md describes each field."""

from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel, Field

from tffarm.linkcheck.report import Finding, LinkCheck
from tffarm.platforms import Platform


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


class FailureKind(StrEnum):
    COMPILE = "compile"
    LINK = "link"
    LINK_CHECK = "link-check"
    LOAD = "load"
    TEST = "test"
    DEPENDENCY = "dependency"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out-of-memory"
    INFRASTRUCTURE = "infrastructure"


class Target(BaseModel, frozen=True):
    tensorflow: str
    distribution: str
    cuda: str | None
    platform: Platform
    gpu_architectures: list[str] = []
    pythons: list[str] | None = Field(default=None, exclude_if=lambda pythons: pythons is None)
    """The Pythons that an op fits, where the release's wheels for others have another ABI."""

    def __str__(self) -> str:
        return f"{self.distribution} {self.tensorflow}, {f'CUDA {self.cuda}' if self.cuda else 'CPU'}, {self.platform}"


class Artifact(BaseModel, frozen=True):
    name: str
    sha256: str
    size: int
    url: str
    link_check: LinkCheck


class Failure(BaseModel, frozen=True):
    kind: FailureKind
    message: str
    findings: list[Finding] = []
    link_check: LinkCheck | None = None
    """The report on the library that failed, where it got as far as one."""


class Step(BaseModel, frozen=True):
    name: str
    started_at: datetime
    seconds: float | None
    """None while it runs."""


class Provenance(BaseModel, frozen=True):
    inputs: dict[str, str] = {}
    """The SHA-256 of everything that went in, by name."""
    sandbox: str | None = None
    commands: list[str] = []


class Build(BaseModel, frozen=True):
    id: str
    kind: str
    state: State
    cached: bool
    target: Target
    artifacts: list[Artifact]
    failure: Failure | None
    warnings: list[Finding]
    notice: str | None
    """Why a queued build is not starting."""
    steps: list[Step]
    provenance: Provenance
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    attempts: int = 0
    """How often a worker has started it."""
    pinned: bool = False
    evicted_at: datetime | None = None
    """Since then its artifacts answer 410."""

    @property
    def outcome(self) -> str:
        """Ends a sentence that starts with the build."""
        return f"failed: {self.failure.message}" if self.failure else f"is {self.state}."


class BuildPage(BaseModel, frozen=True):
    builds: list[Build]
    next: str | None
    """The `after` of the next page."""


class DryRun(BaseModel, frozen=True):
    kind: str
    target: Target
    warnings: list[Finding]
    build: Build | None
    """The build that the request would share."""


class PlatformTargets(BaseModel, frozen=True):
    platform: Platform
    tensorflow: list[str]
    cuda: list[str]
    workers: int


class CudaTarget(BaseModel, frozen=True):
    version: str
    source: str
    gpu_architectures: list[str]


class Targets(BaseModel, frozen=True):
    platforms: list[PlatformTargets]
    cuda: list[CudaTarget]

"""The models of the API's responses. docs/api.md and docs/operations.md describe their fields."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Final, Literal

from pydantic import BaseModel, ByteSize, Field

from tffarm.linkcheck.report import Finding, LinkCheck, Severity
from tffarm.platforms import Platform

SOURCE_DISTRIBUTION: Final = "from-source"
"""What a target has in place of a distribution's name, when the farm compiled its TensorFlow."""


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
    """The Python versions that an op works with. Set only if the release's wheels for other versions have another ABI.
    """
    upload: str | None = Field(default=None, exclude_if=lambda upload: upload is None)
    """The id of the uploaded TensorFlow, if the distribution is `upload`."""
    conda_build: str | None = Field(default=None, exclude_if=lambda build: build is None)
    """The build string of tensorflow-base, if the distribution is `conda-forge`."""

    @property
    def is_on_pypi(self) -> bool:
        """Whether pip can install this TensorFlow, which the farm's index assumes of every wheel that it serves."""
        return not (self.upload or self.conda_build or self.distribution == SOURCE_DISTRIBUTION)

    def __str__(self) -> str:
        version = f"{self.tensorflow} {self.conda_build}" if self.conda_build else self.tensorflow
        return f"{self.distribution} {version}, {f'CUDA {self.cuda}' if self.cuda else 'CPU'}, {self.platform}"


class Attachment(BaseModel, frozen=True):
    """A file that a build made."""

    name: str
    sha256: str
    size: int
    url: str


class Artifact(Attachment, frozen=True):
    """A file that is or holds binaries. Its name may have folders."""

    link_check: LinkCheck


class Diagnostic(BaseModel, frozen=True):
    """One message of a compiler."""

    file: str
    """The path in the sources or, for one of TensorFlow's headers, as an #include spells it."""
    line: int
    column: int | None = None
    """None where the compiler gives none, as nvcc does."""
    severity: Severity
    message: str


class Failure(BaseModel, frozen=True):
    kind: FailureKind
    message: str
    findings: list[Finding] = []
    diagnostics: list[Diagnostic] = []
    """What the compilers said about the files that do not compile. There are at most 500, with errors kept first."""
    link_check: LinkCheck | None = None
    """The link check of the library that failed, if the build got that far."""


class Step(BaseModel, frozen=True):
    name: str
    started_at: datetime
    seconds: float | None
    """The step's duration, or None while it runs."""


class Provenance(BaseModel, frozen=True):
    inputs: dict[str, str] = {}
    """The SHA-256 of each input of the build, by name."""
    sandbox: str | None = None
    commands: list[str] = []


class GitOrigin(BaseModel, frozen=True):
    """Where a submitter says that the sources were cloned from. The farm never visits the address."""

    address: str
    commit: str
    subdirectory: str | None = None

    def __str__(self) -> str:
        return f"{self.address} at {self.commit}" + (f", in {self.subdirectory}" if self.subdirectory else "")


class Build(BaseModel, frozen=True):
    id: str
    kind: str
    state: State
    cached: bool
    submission: int | None = None
    """The caller's request for this build, whose warnings are among `warnings`."""
    request: dict[str, Any] | None = None
    """The fields of that request, or else of the one that started the build, without sources or patches' texts."""
    origin: GitOrigin | None = None
    """The origin that the same request gave."""
    target: Target
    artifacts: list[Artifact]
    attachments: list[Attachment] = []
    """Its other files, which hold no binary and so have no link check."""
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
    """How many times a worker has started the build."""
    pinned: bool = False
    evicted_at: datetime | None = None
    """When the build was evicted. From then on, downloading its artifacts answers 410."""

    @property
    def outcome(self) -> str:
        """The end of a sentence that starts with "Build ID", such as "is cancelled"."""
        return f"failed: {self.failure.message}" if self.failure else f"is {self.state}."

    @property
    def evidence(self) -> str | None:
        """The most that is shown of every artifact: "tested", "loaded" or "link-checked". None if nothing is shown.

        A CUDA build is "tested on GPU" or "tested on CPU", since only the first has run its kernels.
        """
        reports = [artifact.link_check for artifact in self.artifacts]
        if self.state != State.SUCCEEDED or not (reports or any(step.name == "test" for step in self.steps)):
            return None
        untested = [report for report in reports if report.test.status != "passed"]
        if untested:
            return "loaded" if all(report.load_test.status == "passed" for report in untested) else "link-checked"
        if not (self.target.cuda or any(report.target.cuda for report in reports)):
            return "tested"
        has_used_gpu = reports and all(report.test.device not in (None, "CPU", "qemu") for report in reports)
        return "tested on GPU" if has_used_gpu else "tested on CPU"


class BuildPage(BaseModel, frozen=True):
    builds: list[Build]
    next: str | None
    """The cursor to pass as `after` for the next page, or None on the last page."""


class DryRun(BaseModel, frozen=True):
    kind: str
    target: Target
    warnings: list[Finding]
    build: Build | None
    """The existing build that would serve the request, if there is one."""


class PlatformTargets(BaseModel, frozen=True):
    platform: Platform
    tensorflow: list[str]
    conda_forge: list[str] = []
    """The versions that can be built for with that `distribution`."""
    cuda: list[str]
    workers: int


class CudaTarget(BaseModel, frozen=True):
    version: str
    source: str
    gpu_architectures: list[str]


class PublicBuild(BaseModel, frozen=True):
    """The file that the farm would fetch for a TensorFlow, for a client to compare with the one that it has."""

    distribution: str
    version: str
    filename: str
    sha256: str
    native_id: str | None
    """The digest of a wheel's headers and libraries. A conda package has none."""


class Targets(BaseModel, frozen=True):
    platforms: list[PlatformTargets]
    cuda: list[CudaTarget]


@dataclass(frozen=True, kw_only=True)
class UploadLimits:
    """A farm's limits on uploads. Each field is named after its setting."""

    max_upload_size: int
    max_unpacked_size: int
    max_files: int
    max_tensorflow_size: int | None = None


class Upload(BaseModel, frozen=True):
    """An uploaded TensorFlow."""

    id: str
    name: str | None
    """The name that its metadata claims."""
    version: str
    platform: Platform
    python: str | None
    """The Python that its package is for, or None if it holds only headers and libraries."""
    cuda: str | None
    gpu_architectures: list[str]
    size: int
    """What it takes in the store."""
    unpacked_size: int
    uploader: str
    created_at: datetime
    used_at: datetime


class UploadList(BaseModel, frozen=True):
    tensorflows: list[Upload]


class Scope(StrEnum):
    """What a token allows. Each scope includes those before it: read, build, admin."""

    READ = "read"
    BUILD = "build"
    ADMIN = "admin"

    def includes(self, other: str) -> bool:
        order = list(Scope)
        return order.index(self) >= order.index(Scope(other))


class Token(BaseModel, frozen=True):
    name: str
    scope: Scope
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class NewToken(Token, frozen=True):
    secret: str
    """The token itself. It is returned only once, because the farm stores only its digest."""


class TokenList(BaseModel, frozen=True):
    tokens: list[Token]


class Collection(BaseModel, frozen=True):
    """The result of a garbage collection."""

    dry_run: bool
    evicted: list[str]
    """The ids of the evicted builds, least recently used first."""
    evicted_tensorflows: list[str] = []
    """The ids of the evicted uploads."""
    freed_bytes: int
    stored_bytes: int
    """The size of the store after the collection."""


class LostBlob(BaseModel, frozen=True):
    sha256: str
    fault: Literal["missing", "damaged"]
    builds: list[str]
    """The ids of the builds that are evicted because the blob is lost. Empty for a lost source tree."""


class Verification(BaseModel, frozen=True):
    dry_run: bool
    checked_blobs: int
    checked_bytes: int
    lost: list[LostBlob]
    next: str | None
    """The cursor to pass as `after` to continue, or None once every blob is checked."""


class Readiness(BaseModel, frozen=True):
    database: bool
    storage: bool
    broker: bool
    workers: int
    full: list[Literal["database", "storage"]] = []
    """The components whose disk is full. They still serve reads."""


def readable_size(count: int) -> str:
    return ByteSize(count).human_readable(separator=" ")

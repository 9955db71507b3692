"""What a worker needs to pack a wheel, and what the farm keeps of the wheels that it has packed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from packaging.utils import canonicalize_version
from pydantic import BaseModel, Field
from pydantic.main import IncEx

from tffarm.errors import ConflictError
from tffarm.model.names import target_folder
from tffarm.model.plan import Job, StoredResult
from tffarm.op_loader.fingerprint import AS_ON_PYPI, Fingerprint
from tffarm.platforms import Platform

FIRST_VERSION = "0.0.1"


class Variant(BaseModel, frozen=True):
    """One build's files, which lie together in a folder of the wheel."""

    tensorflow: str
    cuda: str | None
    files: dict[str, str]
    """The SHA-256 of each file, by name."""
    load: list[str]
    """The op libraries among the files. The other files are their dependencies."""
    ops: list[str] = []
    """The ops that the libraries register, which a process must not have yet."""
    abi: Fingerprint = AS_ON_PYPI
    """The ABI fingerprint of the TensorFlow that the libraries need. It is empty if they use only its C API."""
    pythons: list[str] | None = None
    """The Pythons whose wheels of this release have that ABI, where some do not."""

    @property
    def folder(self) -> str:
        return target_folder(self.tensorflow, self.cuda)


class OwnWheel(BaseModel, frozen=True):
    """A project's own wheel, which a build of kind `package` made."""

    sha256: str
    tags: str
    """The tags for Python and for its ABI, such as `py3-none`."""
    number: int
    """The build number, which tells it from earlier wheels of its version that have other contents. The first has 0."""


@dataclass(frozen=True)
class WheelContents:
    """What a wheel's version stands for. Two wheels may share a version only if their contents are equal."""

    distribution: str
    folders: list[tuple[str, dict[str, str], list[str]]]
    """The name, the files and the op libraries of each variant's folder."""
    own: OwnWheel | None = None

    @classmethod
    def of(cls, distribution: str, variants: Sequence[Variant], own: OwnWheel | None = None) -> Self:
        return cls(distribution, [(variant.folder, variant.files, variant.load) for variant in variants], own)


class WheelJob(Job, frozen=True):
    """The job of the kind `wheel`. It is not in its planner module, since the wheel index reads it too."""

    # The worker's warnings go into the wheel's report, and builds of the same libraries can differ in them.
    outside_key: ClassVar[IncEx] = {"results": {"__all__": StoredResult.model_fields.keys() - {"warnings"}}}

    kind: Literal["wheel"] = "wheel"
    name: str
    version: str
    platform_tags: list[str]
    distribution: str
    specifier: str
    """The versions of `distribution` that the wheel requires."""
    variants: list[Variant]
    results: list[StoredResult]
    """The build behind each variant. The wheel's link check is the worst of theirs."""
    own: OwnWheel | None = Field(default=None, exclude_if=lambda own: own is None)
    """The wheel to publish. With it there are no variants, and one result."""

    @property
    def inputs(self) -> list[str]:
        return (
            [self.own.sha256]
            if self.own
            else [sha256 for variant in self.variants for sha256 in variant.files.values()]
        )

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")

    @property
    def filename(self) -> str:
        number = f"-{self.own.number}" if self.own and self.own.number else ""
        tags = self.own.tags if self.own else "py3-none"
        return f"{self.module}-{self.version}{number}-{tags}-{'.'.join(self.platform_tags)}.whl"

    @property
    def release(self) -> str:
        """What no two wheels of one platform may share, unless their contents are equal."""
        own = f" {self.own.tags} {self.own.number}" if self.own else ""
        return f"{self.name} {canonicalize_version(self.version)}{own}"

    @property
    def contents(self) -> WheelContents:
        return WheelContents.of(self.distribution, self.variants, self.own)


@dataclass(frozen=True, kw_only=True)
class PackedWheel:
    """A build of the kind `wheel` that has taken its version."""

    build_id: str
    platform: Platform
    job: WheelJob
    sha256: str | None
    """None until it is packed, and again once it is evicted."""


class VersionTakenError(ConflictError):
    """Another wheel of that name, version and platform holds other libraries."""

    def __init__(self, name: str, version: str) -> None:
        super().__init__(
            f"{name} {version} already exists with other contents, and a wheel is never replaced. "
            "Choose another version, or name none to get the next."
        )

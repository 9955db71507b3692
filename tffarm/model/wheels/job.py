"""What a worker needs to pack a wheel."""

from typing import Literal

from pydantic import BaseModel

from tffarm.linkcheck.report import LinkCheck
from tffarm.model.names import target_folder
from tffarm.op_loader.fingerprint import AS_ON_PYPI, Fingerprint


class Variant(BaseModel, frozen=True):
    """One build's files, which lie together in a folder of the wheel."""

    tensorflow: str
    cuda: str | None
    files: dict[str, str]
    """The SHA-256 of each, by name."""
    load: list[str]
    """The op libraries among them. The others are what those need."""
    ops: list[str] = []
    """Those that they register, and that a process must not have yet."""
    abi: Fingerprint = AS_ON_PYPI
    """That of the TensorFlow that they need. It is empty if they use only its C API."""
    pythons: list[str] | None = None
    """The Pythons whose wheels of this release have that ABI, where some do not."""

    @property
    def folder(self) -> str:
        return target_folder(self.tensorflow, self.cuda)


class WheelJob(BaseModel, frozen=True):
    kind: Literal["wheel"] = "wheel"
    name: str
    version: str
    platform_tags: list[str]
    distribution: str
    specifier: str
    """The versions of `distribution` that the wheel requires."""
    variants: list[Variant]
    link_check: LinkCheck
    """That of the library with the worst verdict."""

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")

    @property
    def filename(self) -> str:
        return f"{self.module}-{self.version}-py3-none-{'.'.join(self.platform_tags)}.whl"

    def has_contents_of(self, other: "WheelJob") -> bool:
        """Whether the two may share a version."""

        def contents(job: WheelJob) -> object:
            return job.distribution, [(variant.folder, variant.files, variant.load) for variant in job.variants]

        return contents(self) == contents(other)

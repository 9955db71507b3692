"""A request with nothing left to decide. Its digest is the cache key, and a worker needs nothing else to build it."""

import hashlib
import json
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from tffarm.linkcheck.report import REVISION as CHECKER_REVISION
from tffarm.linkcheck.report import Finding
from tffarm.model.request import Output
from tffarm.model.wheels.job import WheelJob
from tffarm.platforms import MACOS, Platform
from tffarm.results import Target
from tffarm.sources.file_names import Language
from tffarm.targets.packages import PackageSet, macos_sdk_wheel, pinned_sets
from tffarm.targets.wheel import Wheel

RECIPE_REVISION = 2
"""Raise this with any change to a recipe that can alter what it makes."""

REVISIONS = {"recipe": RECIPE_REVISION, "checker": CHECKER_REVISION}

SOURCE_QUEUE = "tffarm.from-source"
"""For builds that take hours. Workers have separate places for them, so that no op waits behind one."""

SOURCE_DISTRIBUTION = "from-source"
"""What a target has in place of a distribution's name, when the farm compiled its TensorFlow."""


class Unit(BaseModel, frozen=True):
    """One file to compile, with the user's own flags for it."""

    path: str
    language: Language
    flags: list[str]


class LibraryPlan(BaseModel, frozen=True):
    name: str
    units: list[Unit]
    include_dirs: list[str]
    defines: list[str]
    link: list[str]
    """Names for `-l`."""
    link_flags: list[str]
    """The linker's flags in their order. A library that stood among them is there too, as `-lname` or `./path`."""
    prebuilt: list[str]
    """Paths of libraries in the sources."""
    cuda_libraries: list[str]
    packages: list[PackageSet]
    relocatable_device_code: bool


class OpJob(BaseModel, frozen=True):
    kind: Literal["op"] = "op"
    libraries: list[LibraryPlan]


class LibtensorflowJob(BaseModel, frozen=True):
    kind: Literal["libtensorflow"] = "libtensorflow"
    outputs: list[Output]


class BazelJob(BaseModel, frozen=True):
    kind: Literal["bazel"] = "bazel"
    bazel: str
    targets: list[str]
    tests: list[str]
    cuda_libraries: list[str]


class SourceCuda(BaseModel, frozen=True):
    version: str
    cudnn: str
    packages: PackageSet | None
    """None where Bazel downloads CUDA itself."""


class FromSourceJob(BaseModel, frozen=True):
    kind: Literal["from-source"] = "from-source"
    source: str
    """The SHA-256 of the release's source archive."""
    bazel: str
    clang: str
    """The name of its pinned set."""
    cuda: SourceCuda | None
    configs: list[str]
    optional_configs: list[str]
    environment: dict[str, str]
    cpu_flags: list[str]
    cxx11_abi: bool
    monolithic: bool
    jni: bool
    patches: list[str]
    outputs: list[Output]


class WarmJob(BaseModel, frozen=True):
    kind: Literal["warm"] = "warm"
    nonce: str
    """What it fills is one worker's, and may have been evicted, so no two such jobs are the same."""


Job = Annotated[OpJob | LibtensorflowJob | BazelJob | FromSourceJob | WarmJob | WheelJob, Field(discriminator="kind")]


class CudaPlan(BaseModel, frozen=True):
    version: str
    compiler: Literal["nvcc", "clang"]
    image: str | None
    """The id of the operator's image that holds the toolkit, or None for pinned packages."""


class Plan(BaseModel, frozen=True):
    target: Target
    wheel: Wheel
    """For an op against a from-source build, that build's archive."""
    sources: str | None
    """The digest of the source tree's tar."""
    cuda: CudaPlan | None
    toolchain: dict[str, str]
    """The digest of each pinned set that the build may use, by name."""
    job: Job
    warnings: list[Finding] = []
    revisions: dict[str, int] = REVISIONS

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(mode="json"), sort_keys=True).encode()).hexdigest()

    @property
    def queue(self) -> str:
        if isinstance(self.job, FromSourceJob):
            return SOURCE_QUEUE
        return queue_name(self.target.platform, self.cuda.image if self.cuda else None)


def queue_name(platform: str, image: str | None = None) -> str:
    """A build in an operator's image waits for a worker that has that image."""
    return f"tffarm.{platform}" + (f".{image.removeprefix('sha256:')[:12]}" if image else "")


def toolchain_digests(platform: Platform, cuda: CudaPlan | None) -> dict[str, str]:
    cpu = pinned_sets("cpu")
    sets = [cpu["root"], cpu["clang"], cpu[platform]]
    if platform.traits.emulator:
        sets.append(cpu["qemu"])
    if cuda:
        sets += pinned_sets("cuda-host").values()
    if cuda and not cuda.image:
        sets += pinned_sets(f"cuda-{cuda.version}").values()
    sdk = {"macos": macos_sdk_wheel().sha256} if platform.system is MACOS else {}
    return {packages.name: packages.digest for packages in sets} | sdk

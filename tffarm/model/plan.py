"""A plan is a request with nothing left to decide. Its digest is the cache key, and a worker needs nothing else."""

import hashlib
import json
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, Field, SerializeAsAny
from pydantic.main import IncEx

from tffarm.linkcheck import report
from tffarm.linkcheck.report import Finding, LinkCheck
from tffarm.model.kinds import KINDS, TEST_REVISION, Kind
from tffarm.model.wheel_request import WheelOptions
from tffarm.platforms import MACOS, Platform
from tffarm.results import Target
from tffarm.sources.file_names import Language
from tffarm.sources.project_tests import is_test_file
from tffarm.sources.tree import SourceTree
from tffarm.targets.environments import Environment, EnvironmentSpec
from tffarm.targets.origins import Origin
from tffarm.targets.packages import PackageSet, macos_sdk_wheel, pinned_sets

CompilerName = Literal["clang", "gcc"]

DOCKER_QUEUE = f"tffarm.{Platform.LINUX_X86_64}.docker"
"""The queue of the builds that run in one of NVIDIA's images, which any worker with Docker can pull."""


class Unit(BaseModel, frozen=True):
    """One file to compile, with the user's own flags for it."""

    path: str
    language: Language
    flags: list[str]
    proto: str | None = Field(default=None, exclude_if=lambda path: path is None)
    """The .proto file from which the worker generates `path`, if it is generated."""


class LibraryPlan(BaseModel, frozen=True):
    """One shared library to compile and link."""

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


class CudaPlan(BaseModel, frozen=True):
    """The CUDA toolkit and compiler that a build uses."""

    version: str
    compiler: Literal["nvcc", "clang"]
    image: str | None
    """The id of the operator's image that holds the toolkit, if there is one."""
    nvidia_image: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The name of NVIDIA's image of the toolkit. The first worker to pull it pins its content for the whole farm."""
    solved: dict[str, PackageSet] = Field(default={}, exclude_if=lambda sets: not sets)
    """The packages of a toolkit that is not pinned."""

    @property
    def is_in_image(self) -> bool:
        return bool(self.image or self.nvidia_image)

    @property
    def package_sets(self) -> dict[str, PackageSet]:
        """The toolkit and each of its libraries, by name. An image has them all, so it needs none."""
        return {} if self.is_in_image else self.solved or pinned_sets(f"cuda-{self.version}")


class StoredFile(BaseModel, frozen=True):
    """An artifact in the blob store, with the report on it."""

    name: str
    sha256: str
    size: int
    link_check: LinkCheck


class StoredResult(BaseModel, frozen=True):
    """What a build that succeeded left behind, with all that is needed to link-check its artifacts again."""

    build_id: str
    checker: int
    """The revision of the link checker that wrote the artifacts' reports."""
    tensorflow: Origin | None
    artifacts: list[StoredFile]
    warnings: list[Finding]
    """The warnings that the worker found."""
    inputs: dict[str, str]
    """The inputs that the build's provenance lists."""


class Job(BaseModel, frozen=True, extra="forbid"):
    """The part of a plan that is particular to its kind. Each kind has a subclass."""

    outside_key: ClassVar[IncEx] = {}
    """The fields that are no part of the cache key, in the form of pydantic's `exclude`."""
    test_file_stub: ClassVar[bytes | None] = None
    """What a stage has in place of each of the `test_files`, if they must exist. Its recipe must notice any use."""

    kind: str

    @property
    def inputs(self) -> list[str]:
        """The digests of the blobs that the recipe reads, apart from the plan's sources and TensorFlow."""
        return []

    def as_stage(self) -> Self:
        """Return the job as it runs for a build that goes on from its result, to test it or to pack it."""
        return self

    def test_files(self, tree: SourceTree) -> list[str]:
        """Return the files that a stage goes without, so that a change to them does not change its key."""
        return [path for path, link in tree.outline() if link is None and is_test_file(path)]


class ProjectTestPlan(BaseModel, frozen=True, extra="forbid"):
    """A project's own tests, which run on the result of the same plan without them."""

    revision: int = TEST_REVISION
    command: str | None
    """None if the only tests are those that a Bazel job names."""
    spec: EnvironmentSpec | None
    """What `environment` was resolved from. A wheel's dependencies are added to it once they are known."""
    environment: Environment | None
    """None where no worker can run the platform's code, and for Bazel's tests if they need no Python."""
    loader: WheelOptions | None
    """Describes the loader wheel to install, if one was asked for."""
    gpu: bool = Field(default=False, exclude_if=lambda gpu: not gpu)
    """Whether they get a GPU. The build then waits for a worker that has one."""


class Plan(BaseModel, frozen=True, extra="forbid"):
    """One build: its target, its inputs and its job."""

    target: Target
    tensorflow: Origin | None = None
    """The TensorFlow that the job builds against or repacks, if there is one."""
    sources: str | None = None
    """The digest of the source tree's tar."""
    cuda: CudaPlan | None = None
    compiler: CompilerName = Field(default="clang", exclude_if=lambda name: name == "clang")
    """What compiles the sources. The default is not written out, so it is no part of a key."""
    toolchain: dict[str, str]
    """The digest of each pinned set that the build may use, by name."""
    solved: list[PackageSet] = Field(default=[], exclude_if=lambda sets: not sets)
    """The sets that it uses besides, which no lock file has."""
    job: SerializeAsAny[Job]
    test: ProjectTestPlan | None = Field(default=None, exclude_if=lambda test: test is None)
    revision: int = Field(default_factory=lambda fields: KINDS[fields["job"].kind].revision)
    """The revision of the job's kind."""
    checker: int = Field(default_factory=lambda: report.REVISION)
    """The oldest revision of the link checker that may write the reports. It is no part of the key."""
    recheck: StoredResult | None = None
    """An earlier result of the same key, to link-check again in place of building. It is no part of the key."""

    @property
    def kind(self) -> Kind:
        return KINDS[self.job.kind]

    @property
    def key(self) -> str:
        """The digest of all that can alter an artifact."""
        fields = self.model_dump(mode="json", exclude={"job", "checker", "recheck"})
        fields["job"] = self.job.model_dump(mode="json", exclude=self.job.outside_key)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()

    @property
    def queue(self) -> str:
        # A re-check only reads files, so it needs no operator's image and never waits behind a source build.
        if self.recheck:
            return queue_name(self.target.platform)
        image, gpu = self.cuda.image if self.cuda else None, bool(self.test and self.test.gpu)
        # Every worker that has a GPU has Docker.
        if self.cuda and self.cuda.nvidia_image and not gpu:
            return DOCKER_QUEUE
        return self.kind.queue or queue_name(self.target.platform, image, gpu=gpu)

    @property
    def inputs(self) -> list[str]:
        """The digests of all the blobs that the build reads. Eviction leaves them alone while the build is live."""
        sources = [self.sources] if self.sources else []
        stored = [artifact.sha256 for artifact in self.recheck.artifacts] if self.recheck else []
        tensorflow = self.tensorflow.blobs if self.tensorflow else []
        return [*sources, *tensorflow, *self.job.inputs, *stored]

    def with_recheck(self, result: StoredResult | None) -> "Plan":
        """Return the plan of the same key that checks this result again, or with None the one that builds."""
        return Plan(**{**dict(self), "recheck": result})


def queue_name(platform: str, image: str | None = None, *, gpu: bool = False) -> str:
    """Name a platform's queue. A build that needs an operator's image or a GPU waits for a worker that has it."""
    return f"tffarm.{platform}" + (f".{image.removeprefix('sha256:')[:12]}" if image else "") + (".gpu" if gpu else "")


def toolchain_digests(platform: Platform, cuda: CudaPlan | None) -> dict[str, str]:
    """Return the digests of the pinned sets that any build for this platform and toolkit may use, by name."""
    cpu = pinned_sets("cpu")
    sets = [cpu["root"], cpu["clang"], cpu[platform]]
    if platform.traits.emulator:
        sets.append(cpu["qemu"])
    if cuda:
        sets += [*pinned_sets("cuda-host").values(), *cuda.package_sets.values()]
    sdk = {"macos": macos_sdk_wheel().sha256} if platform.system is MACOS else {}
    return {packages.name: packages.digest for packages in sets} | sdk

"""What planning looks up outside the request. The farm answers from its database and indexes; a test, from memory."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from packaging.version import Version

from tffarm.model.plan import StoredResult
from tffarm.model.wheels.job import PackedWheel
from tffarm.platforms import Platform
from tffarm.results import Build
from tffarm.targets.conda_releases import CondaBuild
from tffarm.targets.cuda import CudaImage
from tffarm.targets.environments import Environment, EnvironmentSpec
from tffarm.targets.origins import Origin, Release
from tffarm.targets.packages import PackageSet
from tffarm.targets.uploads.facts import StoredUpload
from tffarm.targets.wheel import Wheel


class ReleaseIndex(Protocol):
    """The releases of TensorFlow on a package index. `tffarm.targets.releases.Releases` describes each method."""

    def versions(self, platform: Platform, *, yanked: bool = False) -> list[Version]: ...

    def find(
        self, version: str, platform: Platform, *, cuda: bool = False, distribution: str | None = None
    ) -> Release: ...

    def offered_pythons(self, wheel: Wheel, platform: Platform) -> list[str]: ...

    def for_python(self, release: Release, platform: Platform, python: str) -> Release: ...

    def pythons(self, wheel: Wheel, platform: Platform) -> list[str] | None: ...


class CondaIndex(Protocol):
    """The builds of TensorFlow on conda-forge. `tffarm.targets.conda_releases.CondaReleases` describes each method."""

    def builds(self, platform: Platform, package: str = ...) -> Sequence[CondaBuild]: ...

    def versions(self, platform: Platform, package: str = ...) -> list[Version]: ...

    def find(
        self,
        version: str,
        platform: Platform,
        *,
        cuda: bool = False,
        python: str | None = None,
        build: str | None = None,
        package: str = ...,
    ) -> Release: ...

    def offered_pythons(self, origin: Origin, platform: Platform) -> list[str]: ...


class Catalog(Protocol):
    """The releases, packages, images and earlier builds that a plan can refer to."""

    @property
    def releases(self) -> ReleaseIndex: ...

    @property
    def conda(self) -> CondaIndex: ...

    def solve(self, specs: Sequence[str], platform: Platform, *, glibc: str | None = None) -> PackageSet:
        """Return the conda packages that satisfy these specs, with their dependencies."""

    def environment(self, spec: EnvironmentSpec) -> Environment:
        """Return a Python with the wheels that satisfy the spec, or refuse by name what has no wheel."""

    def source_digest(self, version: str) -> str:
        """Return the SHA-256 of the source archive of a TensorFlow release."""

    def built_environment(self, filename: str, sha256: str) -> EnvironmentSpec:
        """Describe the plain Python environment around a wheel of TensorFlow that the farm compiled."""

    def cuda_images(self) -> Mapping[str, CudaImage]:
        """Return the operator's images that the workers have, by CUDA version."""

    def can_pull(self) -> bool:
        """Return whether a worker can pull NVIDIA's images and build in them."""

    def cuda_packages(self, version: str) -> dict[str, PackageSet]:
        """Return the package sets of a toolkit that is not pinned, by name, or none if the channel lacks it."""

    def bazel_packages(self, specs: Sequence[str]) -> PackageSet | None:
        """Return the packages of a Bazel that is not pinned, or None if the channel lacks it or does not answer."""

    def has_gpu(self, image: str | None) -> bool:
        """Return whether a worker has a GPU, and with it the operator's image of this id, if one is named."""

    def build(self, build_id: str) -> Build:
        """Return an earlier build, or raise NotFoundError."""

    def result(self, build_id: str) -> StoredResult:
        """Return what an earlier build that succeeded left behind."""

    def upload(self, upload_id: str) -> StoredUpload:
        """Return an uploaded TensorFlow, or raise NotFoundError."""

    def wheels(self, project: str) -> Sequence[PackedWheel]:
        """Return the wheels of this name whose versions are taken, oldest first."""

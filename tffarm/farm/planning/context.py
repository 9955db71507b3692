"""The context that a planner module is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.catalog import Catalog
from tffarm.farm.planning.stored_releases import built_release
from tffarm.linkcheck.report import Finding
from tffarm.model.request import BuildRequest
from tffarm.platforms import Platform
from tffarm.sources.tree import SourceTree
from tffarm.targets.conda_releases import abi_packages
from tffarm.targets.origins import Release
from tffarm.targets.packages import PackageSet


@dataclass(frozen=True)
class Sources:
    """A request's source tree, and the digest of its tar."""

    tree: SourceTree
    digest: str


@dataclass(frozen=True, kw_only=True)
class PlanningContext:
    """One request, and the catalog in which to look up what it names."""

    request: BuildRequest
    sources: Sources | None
    platform: Platform
    catalog: Catalog
    warnings: list[Finding] = field(default_factory=list)
    """What planning has to tell the submitter. Warnings belong to the request, and are no part of the plan."""

    def require_sources(self, subject: str) -> Sources:
        """Return the sources, or refuse the request in a sentence that starts with `subject`."""
        if self.sources is None:
            raise InvalidInputError(f"{subject} needs `sources`.")
        return self.sources

    def solve(self, specs: Sequence[str]) -> PackageSet:
        """Solve a request's `packages`. A spec may name no channel, address or file."""
        foreign = [spec for spec in specs if "/" in spec or "::" in spec or "[" in spec]
        if foreign:
            raise InvalidInputError(
                f"`packages` takes a name and a version, such as 'zlib 1.3.*', not {min(foreign)!r}."
            )
        packages = self.catalog.solve(specs, self.platform)
        if not self.request.is_for_conda:
            return packages
        # A second protobuf or Abseil in TensorFlow's process would crash it.
        names = {pin.name for pin in packages.pins}
        own = [pin.spec for pin in abi_packages(self.find_release().origin) if pin.name in names]
        return self.catalog.solve([*specs, *own], self.platform) if own else packages

    def find_release(self) -> Release:
        """Return the TensorFlow that the request names, with a warning if it was yanked."""
        request = self.request
        if request.against_upload:
            return self.catalog.upload(request.against_upload).release
        if request.against_build:
            return built_release(self.catalog, request, self.platform, request.against_build)
        if request.is_for_conda:
            has_cuda, python, build = request.cuda is not None, request.python, request.conda_build
            return self.catalog.conda.find(request.tensorflow, self.platform, cuda=has_cuda, python=python, build=build)
        release = self.catalog.releases.find(
            request.tensorflow, self.platform, cuda=request.cuda is not None, distribution=request.distribution
        )
        if request.python:
            release = self.catalog.releases.for_python(release, self.platform, request.python)
        if release.yanked is not None:
            self.warnings.append(_yanked(release))
        return release


def _yanked(release: Release) -> Finding:
    wheel, reason = release.origin, " ".join((release.yanked or "").split())[:300]
    return Finding(
        code="release-yanked",
        severity="warning",
        message=f"{wheel.distribution} {wheel.version} was yanked from the package index"
        + (f", for the reason {reason!r}." if reason else "."),
        fix="Name another release, or only the minor, which passes over yanked releases.",
    )

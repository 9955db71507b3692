"""Resolving a request to one exact target and job."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from uuid import uuid4

from packaging.version import Version

from tffarm.disk.tools import Tools
from tffarm.errors import InvalidInputError, NotFoundError
from tffarm.farm.db.database import Database
from tffarm.farm.db.metadata_cache import DatabaseMetadataCache
from tffarm.farm.db.records import get_build
from tffarm.farm.db.workers import cuda_images
from tffarm.farm.planning.from_source import SourcePlanner, built_release
from tffarm.farm.planning.libraries import LibraryPlanner
from tffarm.farm.planning.bazel import plan_workspace, require_bazel_platform
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.tables.tensorflow import cxx_standard
from tffarm.model.plan import CudaPlan, LibtensorflowJob, OpJob, Plan, WarmJob, toolchain_digests
from tffarm.model.request import BuildRequest
from tffarm.platforms import Platform
from tffarm.results import Target
from tffarm.settings import Settings
from tffarm.sources.tree import SourceTree
from tffarm.targets.cuda import (
    Toolkit,
    choose_architectures,
    choose_toolkit,
    parse_cuda,
    release_cuda,
    require_clang_support,
)
from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import get_or_fetch
from tffarm.targets.packages import PackageSet
from tffarm.targets.releases import Release, Releases

_FIRST_WITH_CUDNN9 = Version("2.18")

_KINDS_OF_FIELDS = {
    "libraries": {"op"},
    "against_build": {"op", "bazel"},
    "outputs": {"libtensorflow"},
    "from_source": {"libtensorflow"},
    "targets": {"bazel"},
    "tests": {"bazel"},
}


@dataclass(frozen=True)
class Sources:
    tree: SourceTree
    digest: str


class Planner:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._channel = settings.conda_channel
        self._refresh = timedelta(seconds=settings.refresh_seconds)
        self._metadata = metadata = DatabaseMetadataCache(database)
        self._database = database
        index = Index(settings.index_url, Tools(settings.tools_dir, settings.max_tools_size))
        self.releases = Releases(index, metadata, self._refresh)
        self._from_source = SourcePlanner(
            settings=settings.bazel,
            metadata=metadata,
            refresh=self._refresh,
            solve=lambda specs: self._solve(specs, Platform.LINUX_X86_64, glibc="2.28"),
        )

    def plan(self, request: BuildRequest, sources: Sources | None) -> Plan:
        platform = Platform.parse(request.platform)
        if request.cuda and not platform.traits.is_native:
            raise InvalidInputError(f"TensorFlow has no CUDA build for {platform}. Leave out `cuda`.")
        if not request.cuda and request.gpu_architectures and "cuda" not in request.model_fields_set:
            raise InvalidInputError('`gpu_architectures` needs `cuda`. Set that to "auto" or a version.')
        kind = request.kind or ("op" if sources and not request.from_source else "libtensorflow")
        _refuse_fields_of_other_kinds(request, kind, sources)
        release = self._release(request, platform)
        plan = self._plan_kind(kind, request, sources, platform, release)
        warnings = [] if release.yanked is None else [_yanked(release)]
        is_for_python = kind in ("op", "bazel") and not request.against_build
        if is_for_python and (pythons := self.releases.pythons(release.wheel, platform)):
            plan = plan.model_copy(update={"target": plan.target.model_copy(update={"pythons": pythons})})
            warnings.append(_python_specific(release, pythons))
        return plan.model_copy(update={"warnings": [*warnings, *plan.warnings]})

    def _plan_kind(
        self, kind: str, request: BuildRequest, sources: Sources | None, platform: Platform, release: Release
    ) -> Plan:
        if request.from_source:
            require_bazel_platform(platform)
            tree = sources.tree if sources else None
            plan = self._from_source.plan(request, release, tree, toolchain_digests(platform, None))
            patches = sources.digest if sources and request.from_source.patches else None
            return plan.model_copy(update={"sources": patches})
        if kind == "libtensorflow":
            return _plan_libtensorflow(request, platform, release)
        plan = self._plan_toolchain(request, platform, release)
        if not sources:
            return plan
        plan = plan.model_copy(update={"sources": sources.digest})
        if kind == "bazel":
            return plan_workspace(request, plan, sources.tree, _cudnn(plan))
        return self._plan_op(request, plan, sources.tree)

    def _release(self, request: BuildRequest, platform: Platform) -> Release:
        if request.against_build is None:
            return self.releases.find(
                request.tensorflow, platform, cuda=request.cuda is not None, distribution=request.distribution
            )
        try:
            return built_release(request, get_build(self._database, request.against_build))
        except NotFoundError as error:
            raise InvalidInputError(f"`against_build`: {error}") from error

    def _plan_toolchain(self, request: BuildRequest, platform: Platform, release: Release) -> Plan:
        """The plan that only readies a worker to compile for this target."""
        cuda, architectures, warnings = None, [], []
        if request.cuda:
            images = cuda_images(self._database)
            toolkit = choose_toolkit(request.cuda, release, images)
            _refuse_old_toolkit(toolkit, release)
            image = images.get(toolkit.version)
            cuda = CudaPlan(version=toolkit.version, compiler=request.cuda_compiler, image=image.id if image else None)
            architectures = choose_architectures(request.gpu_architectures, release, toolkit)
            warnings = _other_major(toolkit, release)
            if request.cuda_compiler == "clang":
                require_clang_support(toolkit, architectures)
        return Plan(
            target=_target(release, platform, cuda.version if cuda else None, architectures),
            wheel=release.wheel,
            sources=None,
            cuda=cuda,
            toolchain=toolchain_digests(platform, cuda),
            job=WarmJob(nonce=uuid4().hex),
            warnings=warnings,
        )

    def _plan_op(self, request: BuildRequest, plan: Plan, tree: SourceTree) -> Plan:
        libraries = LibraryPlanner(
            tree=tree,
            platform=plan.target.platform,
            cuda=plan.cuda,
            cudnn=_cudnn(plan),
            solve=lambda specs: self._solve(specs, plan.target.platform),
        )
        job = OpJob(libraries=libraries.plan(request.libraries))
        warnings = plan.warnings + libraries.warnings
        return plan.model_copy(update={"job": job, "warnings": warnings})

    def _solve(self, specs: Sequence[str], platform: Platform, *, glibc: str | None = None) -> PackageSet:
        specs = sorted(set(specs))
        if foreign := [spec for spec in specs if "/" in spec or "::" in spec or "[" in spec]:
            raise InvalidInputError(f"`packages` takes a name and a version, such as 'zlib 1.3.*', not {foreign[0]!r}.")

        def fetch() -> PackageSet:
            from tffarm.targets.conda import solve_packages

            packages = solve_packages(specs, platform.traits.conda_subdir, self._channel, glibc=glibc)
            return PackageSet(name="requested", packages=packages)

        key = f"packages {platform} {specs}" + (f" glibc {glibc}" if glibc else "")
        return get_or_fetch(self._metadata, key, PackageSet, fetch, max_age=self._refresh)


def _plan_libtensorflow(request: BuildRequest, platform: Platform, release: Release) -> Plan:
    version = release.wheel.version
    if request.cuda and parse_cuda(request.cuda, release)[0] != Version(release_cuda(release)).major:
        raise InvalidInputError(
            f"TensorFlow {version} was built with CUDA {release_cuda(release)}, and its libraries are repacked as they "
            f'are, so they cannot be had for CUDA {request.cuda}. Set `cuda` to "auto", or use `from_source`.'
        )
    outputs = sorted(set(request.outputs or ["framework", "archive"]), reverse=True)
    if "archive" in outputs and not release.has_standalone_runtime:
        raise InvalidInputError(
            f"libtensorflow.tar.gz cannot be repacked from TensorFlow {version}: its wheel has the C API only inside "
            "a Python extension. TensorFlow's site has official archives of these releases. `outputs` may be "
            '"framework", or "framework-archive" for that library with its headers.'
        )
    cuda = release_cuda(release) if request.cuda else None
    return Plan(
        target=_target(release, platform, cuda, release.cuda.architectures if cuda and release.cuda else []),
        wheel=release.wheel,
        sources=None,
        cuda=None,
        toolchain=toolchain_digests(platform, None),
        job=LibtensorflowJob(outputs=outputs),
    )


def _cudnn(plan: Plan) -> str:
    """The name of the pinned set with the cuDNN that this TensorFlow uses."""
    return "cudnn" if Version(plan.wheel.version) >= _FIRST_WITH_CUDNN9 else "cudnn8"


def _target(release: Release, platform: Platform, cuda: str | None, architectures: list[str]) -> Target:
    return Target(
        tensorflow=release.wheel.version,
        distribution=release.wheel.distribution,
        cuda=cuda,
        platform=platform,
        gpu_architectures=architectures,
    )


def _refuse_fields_of_other_kinds(request: BuildRequest, kind: str, sources: Sources | None) -> None:
    if kind in ("op", "bazel") and not sources:
        raise InvalidInputError(f"{'An op' if kind == 'op' else 'A Bazel build'} needs `sources`.")
    given = {name: getattr(request, name) for name, kinds in _KINDS_OF_FIELDS.items() if kind not in kinds}
    if kind == "libtensorflow" and not request.from_source:
        given = {"sources": sources, "gpu_architectures": request.gpu_architectures} | given
    if kind == "warm":
        given |= {"sources": sources}
    if field := next((name for name, value in given.items() if value), None):
        hint = f" That is the kind of a request {'with' if sources else 'without'} sources."
        if request.kind or request.from_source:
            hint = ""
        if field in ("targets", "tests"):
            hint = ' For a Bazel workspace, set `kind` to "bazel".'
        raise InvalidInputError(f"`{field}` does not apply to a build of kind {kind}.{hint}")


def _refuse_old_toolkit(toolkit: Toolkit, release: Release) -> None:
    version = release.wheel.version
    needed = cxx_standard(version)
    if toolkit.newest_cxx < needed:
        raise InvalidInputError(
            f"TensorFlow {version} needs C++{needed}, which the nvcc of CUDA {toolkit.version} lacks. "
            f"It was built with CUDA {release_cuda(release)}."
        )


def _other_major(toolkit: Toolkit, release: Release) -> list[Finding]:
    own = release_cuda(release)
    if Version(own).major == Version(toolkit.version).major:
        return []
    return [
        Finding(
            code="cuda-version-mismatch",
            severity="warning",
            message=f"TensorFlow {release.wheel.version} was built with CUDA {own}, this op with {toolkit.version}. "
            "It can link and load and still fail on a GPU: it needs a driver and CUDA libraries of its own version.",
            fix=f"Build with CUDA {own}, or test on the GPU machine before relying on it.",
        )
    ]


def _yanked(release: Release) -> Finding:
    wheel, reason = release.wheel, " ".join((release.yanked or "").split())[:300]
    return Finding(
        code="release-yanked",
        severity="warning",
        message=f"{wheel.distribution} {wheel.version} was yanked from the package index"
        + (f", for the reason {reason!r}." if reason else "."),
        fix="Name another release, or only the minor, which passes over yanked releases.",
    )


def _python_specific(release: Release, pythons: Sequence[str]) -> Finding:
    wheel = release.wheel
    return Finding(
        code="python-specific-build",
        severity="warning",
        message=f"This build fits {wheel.distribution} {wheel.version} only on Python {', '.join(pythons)}. "
        "That release has a wheel for another Python with another C++ ABI, in which a C++ op does not load.",
        fix=f"Run it on Python {pythons[-1]}, or use another release of TensorFlow.",
    )

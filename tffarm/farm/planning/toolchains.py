"""Choosing what a build compiles against and with: the TensorFlow, the CUDA toolkit, the GPUs and Bazel."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.context import PlanningContext
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.tables.tensorflow import cxx_standard
from tffarm.model.plan import CompilerName, CudaPlan, Job, Plan, toolchain_digests
from tffarm.platforms import MACOS, Platform
from tffarm.results import Target
from tffarm.targets.conda_releases import abi_packages
from tffarm.targets.cuda import (
    Toolkit,
    choose_architectures,
    choose_toolkit,
    parse_cuda,
    release_cuda,
    require_clang_support,
)
from tffarm.targets.origins import Origin, Release
from tffarm.targets.packages import PackageSet, pinned, pinned_sets
from tffarm.targets.wheel import Wheel

LLVM_HEADERS = "cuda-host/llvm-headers"
"""The pinned set that a worker installs, with or without CUDA, if the sources reach LLVM's headers."""

_FIRST_WITH_CUDNN9 = Version("2.18")


@dataclass(frozen=True, kw_only=True)
class ToolchainChoice:
    """The TensorFlow and the toolkit that a user's sources are compiled with."""

    target: Target
    tensorflow: Origin
    cuda: CudaPlan | None
    compiler: CompilerName

    @property
    def cudnn(self) -> str:
        """The name of the pinned set with the cuDNN that this TensorFlow uses."""
        return "cudnn" if Version(self.tensorflow.version) >= _FIRST_WITH_CUDNN9 else "cudnn8"

    def plan(
        self, job: Job, *, sources: str | None = None, pins: Sequence[str] = (), solved: Sequence[PackageSet] = ()
    ) -> Plan:
        """Return the plan that runs a job with this toolchain, and with the further pinned sets that `pins` names."""
        if sources:
            # Which of these a build uses shows only in the release's headers, or while its own build system runs.
            pins = [*pins, *(one.name for image in ("extras", "protoc") for one in pinned_sets(image).values())]
        return Plan(
            target=self.target,
            tensorflow=self.tensorflow,
            sources=sources,
            cuda=self.cuda,
            compiler=self.compiler,
            toolchain=toolchain_digests(self.target.platform, self.cuda) | pin_digests([LLVM_HEADERS, *pins]),
            solved=list(solved),
            job=job,
        )


def choose_toolchain(context: PlanningContext, *, for_python: bool) -> ToolchainChoice:
    """Resolve the request's TensorFlow and CUDA. With `for_python`, also find the Pythons that the result suits."""
    request = context.request
    if request.compiler == "gcc":
        _require_gcc_support(context)
    release = context.find_release()
    origin, pythons = release.origin, None
    if for_python and origin.is_wheel:
        pythons = context.catalog.releases.pythons(origin.wheel, context.platform) or None
        if pythons:
            context.warnings.append(_python_specific(origin.wheel, pythons))
    if for_python and origin.packages and not request.conda_build:
        context.warnings.append(_conda_build_assumed(origin))
    cuda, architectures = _choose_cuda(context, request.cuda, release) if request.cuda else (None, [])
    target = Target(
        tensorflow=origin.version,
        distribution=origin.distribution,
        cuda=cuda.version if cuda else None,
        platform=context.platform,
        gpu_architectures=architectures,
        pythons=pythons,
        upload=origin.upload,
        conda_build=origin.conda_build,
    )
    return ToolchainChoice(target=target, tensorflow=origin, cuda=cuda, compiler=request.compiler or "clang")


def pin_digests(names: Sequence[str]) -> dict[str, str]:
    """Return the digests of these pinned sets, by name."""
    return {name: pinned(name).digest for name in names}


def require_bazel_platform(platform: Platform) -> None:
    if not platform.traits.is_native:
        raise InvalidInputError(f"The farm runs Bazel for {Platform.LINUX_X86_64} only, not for {platform}.")


def _require_gcc_support(context: PlanningContext) -> None:
    platform, request = context.platform, context.request
    if not platform.traits.is_native:
        cause = "gcc cannot build for macOS from Linux" if platform.system is MACOS else "the farm has no cross gcc"
        raise InvalidInputError(
            f'`compiler` "gcc" is for {Platform.LINUX_X86_64} only, not for {platform}: {cause}. Leave out `compiler`.'
        )
    if request.cuda and request.cuda_compiler == "clang":
        raise InvalidInputError(
            '`compiler` "gcc" does not go with `cuda_compiler` "clang", which compiles the host\'s part of a CUDA file '
            "too. Leave out `cuda_compiler`, and gcc is nvcc's host compiler."
        )


def _choose_cuda(context: PlanningContext, wanted: str, release: Release) -> tuple[CudaPlan, list[str]]:
    """Return the toolkit, and the GPU architectures to compile for."""
    request, catalog = context.request, context.catalog
    images = catalog.cuda_images()
    toolkit = choose_toolkit(wanted, release, images, can_pull=catalog.can_pull(), packages_of=catalog.cuda_packages)
    _refuse_old_toolkit(toolkit, release)
    architectures = choose_architectures(request.gpu_architectures, release, toolkit)
    if request.cuda_compiler == "clang":
        require_clang_support(toolkit, architectures)
    if Version(release_cuda(release)).major != Version(toolkit.version).major:
        context.warnings.append(_other_major(toolkit, release))
    image = images.get(toolkit.version)
    if not image and parse_cuda(wanted, release)[1] is None and _is_other_minor(toolkit, release):
        context.warnings.append(_nearest(toolkit, release))
    cuda = CudaPlan(
        version=toolkit.version,
        compiler=request.cuda_compiler,
        image=image.id if image else None,
        nvidia_image=None if image else toolkit.image,
        solved={} if image or toolkit.image or toolkit.pinned else catalog.cuda_packages(toolkit.version),
    )
    return cuda, architectures


def _refuse_old_toolkit(toolkit: Toolkit, release: Release) -> None:
    version = release.origin.version
    needed = cxx_standard(version)
    if toolkit.newest_cxx < needed:
        raise InvalidInputError(
            f"TensorFlow {version} needs C++{needed}, which the nvcc of CUDA {toolkit.version} lacks. "
            f"It was built with CUDA {release_cuda(release)}."
        )


def _is_other_minor(toolkit: Toolkit, release: Release) -> bool:
    ours, own = Version(toolkit.version), Version(release_cuda(release))
    return ours.major == own.major and ours.minor != own.minor


def _nearest(toolkit: Toolkit, release: Release) -> Finding:
    own = release_cuda(release)
    return Finding(
        code="cuda-nearest-toolkit",
        severity="note",
        message=f"TensorFlow {release.origin.version} was built with CUDA {own}, which the farm's conda channel lacks. "
        f"This op is built with the nearest, {toolkit.version}.",
        fix=f"Nothing, as a rule. For {own} itself, the farm needs a channel or an image that has it.",
    )


def _other_major(toolkit: Toolkit, release: Release) -> Finding:
    own = release_cuda(release)
    return Finding(
        code="cuda-version-mismatch",
        severity="warning",
        message=f"TensorFlow {release.origin.version} was built with CUDA {own}, this op with {toolkit.version}. "
        "It can link and load and still fail on a GPU: it needs a driver and CUDA libraries of its own version.",
        fix=f"Build with CUDA {own}, or test on the GPU machine before relying on it.",
    )


def _conda_build_assumed(origin: Origin) -> Finding:
    packages = " and ".join(f"{pin.name} {pin.version}" for pin in abi_packages(origin))
    linked = f", with {packages}" if packages else ""
    return Finding(
        code="conda-build-assumed",
        severity="note",
        message=f"This is built for conda-forge's tensorflow-base {origin.version} {origin.conda_build}{linked}. "
        "Other builds of that version can have another ABI.",
        fix="Build with `tffarm build --against ENVIRONMENT`, or set `conda_build` to the build that "
        "`conda list tensorflow-base` shows.",
    )


def _python_specific(wheel: Wheel, pythons: Sequence[str]) -> Finding:
    return Finding(
        code="python-specific-build",
        severity="warning",
        message=f"This build fits {wheel.distribution} {wheel.version} only on Python {', '.join(pythons)}. "
        "That release has a wheel for another Python with another C++ ABI, in which a C++ op does not load.",
        fix="For another Python, name it with `--python`, or use `--against` with its interpreter.",
    )

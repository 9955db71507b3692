"""The planner of the kind `from-source`: TensorFlow itself, compiled by Bazel."""

from typing import Literal

from pydantic import BaseModel, Field

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.catalog import Catalog
from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.machine import PROGRAMS
from tffarm.farm.planning.toolchains import pin_digests, require_bazel_platform
from tffarm.model.plan import Job, Plan, toolchain_digests
from tffarm.model.request import BuildRequest, FromSource, SourceOutput
from tffarm.platforms import Platform
from tffarm.results import SOURCE_DISTRIBUTION, Target
from tffarm.sources.tree import SourceTree
from tffarm.targets.bazel import choose_bazel
from tffarm.targets.cuda import Toolkit, choose_architectures, choose_toolkit, parse_cuda, toolkit_of, toolkits
from tffarm.targets.origins import Release
from tffarm.targets.packages import PackageSet
from tffarm.targets.source_releases import SourceRelease, source_release
from tffarm.targets.wheel import Wheel

_PYTHON = "3.11"
# What configure.py looks for, before CUDA became hermetic.
_INSTALLED_CUDA = [
    *("cuda-nvcc-tools", "cuda-nvcc-dev_linux-64", "cuda-cudart-dev", "cuda-cudart-static", "cuda-driver-dev"),
    *("cuda-cupti-dev", "cuda-nvml-dev", "cuda-nvprune", "cuda-nvtx-dev", "cuda-profiler-api"),
    *("libcublas-dev", "libcufft-dev", "libcurand-dev", "libcusolver-dev", "libcusparse-dev"),
]


class SourceCuda(BaseModel, frozen=True):
    """The CUDA and cuDNN that TensorFlow is compiled with."""

    version: str
    cudnn: str
    """For hermetic CUDA these two may be only the first numbers, which the tree's own table completes."""
    packages: PackageSet | None
    """None where Bazel downloads CUDA itself."""


class FromSourceJob(Job, frozen=True):
    kind: Literal["from-source"] = "from-source"
    source: str
    """The SHA-256 of the release's source archive."""
    headers: Wheel | None
    """The official wheel, for the headers that Bazel does not install. Only a job that takes separate targets in
    place of its own wheel has it: a monolithic one, or one that an earlier version queued."""
    bazel: str
    """The version of Bazel."""
    clang: str
    """The name of the compiler's pinned set."""
    cuda: SourceCuda | None
    configs: list[str]
    optional_configs: list[str]
    environment: dict[str, str]
    cpu_flags: list[str]
    cxx11_abi: bool
    monolithic: bool
    jni: bool
    patches: list[str]
    outputs: list[SourceOutput]
    python: str = Field(default=_PYTHON, exclude_if=lambda python: python == _PYTHON)
    """The version of Python that the wheel is for."""

    @property
    def needs_wheel(self) -> bool:
        return not self.headers and self.outputs != ["framework"]


JOB = FromSourceJob


def plan(context: PlanningContext) -> Plan:
    request, sources, options = context.request, context.sources, context.request.from_source
    assert options
    require_bazel_platform(context.platform)
    if request.is_for_conda:
        raise InvalidInputError(
            "`from_source` compiles TensorFlow's own tree, not conda-forge's. Leave out `distribution`."
        )
    release = context.find_release()
    version = release.origin.version
    row = source_release(version)
    _refuse_contradictions(request, options, row, sources.tree if sources else None)
    toolkit, cuda, architectures = None, None, []
    if request.cuda:
        toolkit, cuda = _choose_cuda(context.catalog, request.cuda, options.cudnn or row.cudnn, row, release)
        architectures = choose_architectures(request.gpu_architectures, release, toolkit)
    bazel = choose_bazel(row.bazel, context.catalog.bazel_packages)
    context.warnings.extend(bazel.notes)
    default: list[SourceOutput] = ["archive"] if options.monolithic else ["framework", "archive", "wheel"]
    pins = [*bazel.pins, row.clang, PROGRAMS]
    return Plan(
        target=Target(
            tensorflow=version,
            distribution=SOURCE_DISTRIBUTION,
            cuda=toolkit.version if toolkit else None,
            platform=context.platform,
            gpu_architectures=architectures,
        ),
        sources=sources.digest if sources and options.patches else None,
        toolchain=toolchain_digests(context.platform, None) | pin_digests(pins),
        solved=bazel.solved,
        job=FromSourceJob(
            source=context.catalog.source_digest(version),
            headers=release.origin.wheel if options.monolithic else None,
            bazel=bazel.version,
            clang=row.clang,
            cuda=cuda,
            configs=_configs(request, options, row),
            optional_configs=row.configs,
            # In the default link mode of 2.20 and later, no target makes one library.
            environment=row.environment | ({"USE_PYWRAP_RULES": ""} if options.monolithic else {}),
            outputs=sorted(set(request.outputs or default), reverse=True),
            python=request.python or _PYTHON,
            **options.model_dump(exclude={"cudnn"}),
        ),
    )


def _configs(request: BuildRequest, options: FromSource, row: SourceRelease) -> list[str]:
    """Return the names to give to Bazel's `--config`."""
    configs = ["monolithic"] if options.monolithic else []
    if request.cuda and row.nvcc and request.cuda_compiler == "nvcc":
        configs.append(row.nvcc)
    if request.cuda and row.hermetic:
        # Otherwise the libraries would need all of CUDA's just to load.
        configs.append("cuda_wheel")
    return configs


def _choose_cuda(
    catalog: Catalog, wanted: str, cudnn: str, row: SourceRelease, release: Release
) -> tuple[Toolkit, SourceCuda]:
    if not row.hermetic:
        toolkit = choose_toolkit(wanted, release, {}, can_pull=True, packages_of=catalog.cuda_packages)
        if not toolkit.is_packaged:
            raise InvalidInputError(
                f"CUDA {toolkit.version} is not available to a build from source, which takes its toolkit from "
                "conda-forge. Name CUDA 12.0 or newer."
            )
        specs = [*_INSTALLED_CUDA, f"cuda-version {toolkit.version}.*", f"cudnn {cudnn}.*"]
        packages = catalog.solve(specs, Platform.LINUX_X86_64, glibc="2.28")
        return toolkit, SourceCuda(version=toolkit.version, cudnn=cudnn, packages=packages)
    if wanted != "auto":
        parse_cuda(wanted, release)
    version = _own_if_meant(wanted, row.cuda)
    toolkit_row = toolkit_of(".".join(f"{version}.0".split(".")[:2]))
    if toolkit_row is None:
        raise InvalidInputError(f"There is no CUDA {wanted}. The versions are {', '.join(toolkits())}.")
    version = version if "." in version else toolkit_row.version
    return toolkit_row, SourceCuda(version=version, cudnn=_own_if_meant(cudnn, row.cudnn), packages=None)


def _own_if_meant(wanted: str, own: str) -> str:
    """Return the version of the release's official builds, if that is one of those which `wanted` stands for."""
    return own if wanted == "auto" or f"{own}.".startswith(f"{wanted}.") else wanted


def _refuse_contradictions(
    request: BuildRequest, options: FromSource, row: SourceRelease, tree: SourceTree | None
) -> None:
    if options.cudnn and not request.cuda:
        raise InvalidInputError('`from_source.cudnn` needs `cuda`. Set that to "auto" or a version.')
    if request.cuda and not row.nvcc and request.cuda_compiler == "nvcc":
        raise InvalidInputError('With clang, this TensorFlow cannot use nvcc. Set `cuda_compiler` to "clang".')
    native = [flag for flag in options.cpu_flags if flag.endswith("=native")]
    if native:
        raise InvalidInputError(f"{native[0]} would be the worker's processor. Name one, such as -march=x86-64-v3.")
    if options.monolithic and set(request.outputs or []) - {"archive"}:
        raise InvalidInputError('A monolithic build has no framework library, so `outputs` can only be "archive".')
    missing = [path for path in options.patches if not (tree and tree.has_file(path))]
    if missing:
        raise InvalidInputError(f"`from_source.patches` has {missing[0]!r}, which is not a file of the sources.")

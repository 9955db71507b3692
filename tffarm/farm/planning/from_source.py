"""Planning a build of TensorFlow itself, and finding one for an op to be built against."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from packaging.version import Version
from pydantic import BaseModel

from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.farm.planning.bazel import bazel_digests
from tffarm.linkcheck.tables.libraries import FRAMEWORK
from tffarm.model.names import artifact_name
from tffarm.model.plan import SOURCE_DISTRIBUTION, FromSourceJob, Plan, SourceCuda
from tffarm.model.request import BuildRequest, FromSource, Output
from tffarm.platforms import Platform
from tffarm.results import Build, State, Target
from tffarm.settings import BazelSettings
from tffarm.sources.tree import SourceTree
from tffarm.targets.bazel import choose_bazel
from tffarm.targets.cuda import Toolkit, choose_architectures, choose_toolkit, parse_cuda, toolkits
from tffarm.targets.downloads import DownloadError, read_location
from tffarm.targets.metadata_cache import MetadataCache, get_or_fetch
from tffarm.targets.packages import PackageSet
from tffarm.targets.releases import Release, ReleaseCuda
from tffarm.targets.source_releases import SourceRelease, source_location, source_release
from tffarm.targets.wheel import Wheel

# What configure.py looks for, before CUDA became hermetic.
_INSTALLED_CUDA = [
    *("cuda-nvcc-tools", "cuda-nvcc-dev_linux-64", "cuda-cudart-dev", "cuda-cudart-static", "cuda-driver-dev"),
    *("cuda-cupti-dev", "cuda-nvml-dev", "cuda-nvtx-dev", "cuda-profiler-api"),
    *("libcublas-dev", "libcufft-dev", "libcurand-dev", "libcusolver-dev", "libcusparse-dev"),
]


class _Archive(BaseModel):
    sha256: str


@dataclass(frozen=True, kw_only=True)
class SourcePlanner:
    settings: BazelSettings
    metadata: MetadataCache
    refresh: timedelta
    solve: Callable[[Sequence[str]], PackageSet]

    def plan(self, request: BuildRequest, release: Release, tree: SourceTree | None, toolchain: dict[str, str]) -> Plan:
        options, version = request.from_source, release.wheel.version
        assert options
        row = source_release(version)
        _refuse_contradictions(request, options, row, tree)
        toolkit, cuda, architectures, configs = None, None, [], ["monolithic"] * options.monolithic
        if request.cuda:
            toolkit, cuda = self._cuda(request.cuda, options.cudnn or row.cudnn, row, release)
            architectures = choose_architectures(request.gpu_architectures, release, toolkit)
            configs += [row.nvcc] if row.nvcc and request.cuda_compiler == "nvcc" else []
            # Otherwise the libraries would need all of CUDA's just to load.
            configs += ["cuda_wheel"] * row.hermetic
        bazel, notes = choose_bazel(row.bazel)
        outputs: list[Output] = request.outputs or (["archive"] if options.monolithic else ["framework", "archive"])
        return Plan(
            target=Target(
                tensorflow=version,
                distribution=SOURCE_DISTRIBUTION,
                cuda=toolkit.version if toolkit else None,
                platform=Platform.LINUX_X86_64,
                gpu_architectures=architectures,
            ),
            wheel=release.wheel,
            sources=None,
            cuda=None,
            toolchain=toolchain | bazel_digests(bazel, row.clang),
            job=FromSourceJob(
                source=self._source_digest(version),
                bazel=bazel,
                clang=row.clang,
                cuda=cuda,
                configs=configs,
                optional_configs=row.configs,
                environment=row.environment,
                outputs=sorted(set(outputs), reverse=True),
                **options.model_dump(exclude={"cudnn"}),
            ),
            warnings=notes,
        )

    def _cuda(self, wanted: str, cudnn: str, row: SourceRelease, release: Release) -> tuple[Toolkit, SourceCuda]:
        if not row.hermetic:
            toolkit = choose_toolkit(wanted, release, {})
            packages = self.solve([*_INSTALLED_CUDA, f"cuda-version {toolkit.version}.*", f"cudnn {cudnn}.*"])
            return toolkit, SourceCuda(version=toolkit.version, cudnn=cudnn, packages=packages)
        if wanted != "auto":
            parse_cuda(wanted, release)
        version = _in_three_parts(wanted, row.cuda)
        series = version.rpartition(".")[0]
        if series not in toolkits():
            raise InvalidInputError(f"There is no CUDA {wanted}. The versions are {', '.join(toolkits())}.")
        return toolkits()[series], SourceCuda(version=version, cudnn=_in_three_parts(cudnn, row.cudnn), packages=None)

    def _source_digest(self, version: str) -> str:
        location = source_location(self.settings, version)

        def fetch() -> _Archive:
            digest = hashlib.sha256()
            try:
                for chunk in read_location(location):
                    digest.update(chunk)
            except DownloadError as error:
                # The location may hold a password.
                raise UnavailableError(
                    f"The source of TensorFlow {version} {error}. Check TFFARM_BAZEL_TENSORFLOW_SOURCE."
                ) from error
            return _Archive(sha256=digest.hexdigest())

        return get_or_fetch(self.metadata, f"source {location}", _Archive, fetch, max_age=self.refresh).sha256


def built_release(request: BuildRequest, build: Build) -> Release:
    """The TensorFlow that a from-source build made, described as a wheel's would be."""
    target, start = build.target, f"`against_build` names build {build.id}"
    if build.kind != "from-source":
        raise InvalidInputError(f"{start}, which is not a build of TensorFlow from source.")
    if build.state != State.SUCCEEDED:
        raise InvalidInputError(f"{start}, whose state is {build.state}. It must have succeeded.")
    if build.evicted_at:
        raise InvalidInputError(f"{start}, whose files have been evicted. Build it again, and name the new build.")
    archive = next((a for a in build.artifacts if a.name == artifact_name("archive", target.platform)), None)
    if archive is None:
        raise InvalidInputError(f'{start}, which made no libtensorflow.tar.gz. Its `outputs` must include "archive".')
    if not any(library.name.startswith(FRAMEWORK) for library in archive.link_check.dependencies):
        raise InvalidInputError(f"{start}, which is monolithic: it has no framework library for an op to link.")
    fits = f"{target.tensorflow}.".startswith(f"{request.tensorflow.removeprefix('v')}.")
    if not fits or Platform.parse(request.platform) != target.platform or request.distribution:
        raise InvalidInputError(f"{start}, which is for {target}. Ask for that version and platform, and no other.")
    if request.cuda and not target.cuda:
        raise InvalidInputError(f"{start}, which was built without CUDA. Leave out `cuda`.")
    return Release(
        wheel=Wheel(
            distribution=SOURCE_DISTRIBUTION, version=target.tensorflow, filename=archive.name, sha256=archive.sha256
        ),
        cuda=ReleaseCuda(version=target.cuda, architectures=target.gpu_architectures) if target.cuda else None,
        has_standalone_runtime=True,
    )


def _in_three_parts(wanted: str, own: str) -> str:
    """Hermetic CUDA knows its releases by three numbers. The release's own serves whatever it starts with."""
    if wanted == "auto" or f"{own}.".startswith(f"{wanted}."):
        return own
    return ".".join(map(str, (*Version(wanted).release, 0, 0)[:3]))


def _refuse_contradictions(
    request: BuildRequest, options: FromSource, row: SourceRelease, tree: SourceTree | None
) -> None:
    if options.cudnn and not request.cuda:
        raise InvalidInputError('`from_source.cudnn` needs `cuda`. Set that to "auto" or a version.')
    if request.cuda and not row.nvcc and request.cuda_compiler == "nvcc":
        raise InvalidInputError('With clang, this TensorFlow cannot use nvcc. Set `cuda_compiler` to "clang".')
    if native := [flag for flag in options.cpu_flags if flag.endswith("=native")]:
        raise InvalidInputError(f"{native[0]} would be the worker's processor. Name one, such as -march=x86-64-v3.")
    if options.monolithic and set(request.outputs or []) - {"archive"}:
        raise InvalidInputError('A monolithic build has no framework library, so `outputs` can only be "archive".')
    if missing := [path for path in options.patches if not (tree and tree.has_file(path))]:
        raise InvalidInputError(f"`from_source.patches` has {missing[0]!r}, which is not a file of the sources.")

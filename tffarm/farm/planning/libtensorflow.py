"""The planner of the kind `libtensorflow`: TensorFlow's libraries, repacked from its wheel or from conda-forge."""

from typing import Literal

from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.context import PlanningContext
from tffarm.model.names import Output
from tffarm.model.plan import Job, Plan, toolchain_digests
from tffarm.results import Target
from tffarm.targets.conda_releases import C_PACKAGE
from tffarm.targets.cuda import parse_cuda, release_cuda
from tffarm.targets.origins import Release
from tffarm.targets.packages import pinned
from tffarm.targets.releases import parse_version

PATCHELF = "libtensorflow/patchelf"
"""The pinned set that gives conda-forge's libraries their run path."""

_FIRST_WHEEL_WITH_C_API = (2, 12)


class LibtensorflowJob(Job, frozen=True):
    kind: Literal["libtensorflow"] = "libtensorflow"
    outputs: list[Output]


JOB = LibtensorflowJob


def plan(context: PlanningContext) -> Plan:
    request = context.request
    if "wheel" in (request.outputs or []):
        raise InvalidInputError('The output "wheel" needs `from_source`. For an official wheel, use pip.')
    outputs: list[Output] = [one for one in request.outputs or [] if one != "wheel"] or ["framework", "archive"]
    if "framework-archive" in outputs and request.is_for_conda:
        raise InvalidInputError(
            "conda-forge's TensorFlow has no archive of its framework library: C++ code for it needs the protobuf, "
            "Abseil and libstdc++ of a conda environment. Compile it there, or leave out `distribution`."
        )
    toolchain = toolchain_digests(context.platform, None)
    if "archive" in outputs and _is_from_conda(context):
        release = _conda_release(context)
        toolchain[PATCHELF] = pinned(PATCHELF).digest
        if "framework-archive" in outputs:
            raise InvalidInputError(
                f"libtensorflow {release.origin.version} comes from conda-forge's package, which has no C++ headers. "
                'Ask for "framework-archive" in a request of its own.'
            )
    else:
        release = context.find_release()
        if "archive" in outputs and not release.has_standalone_runtime:
            raise _no_archive(context, _only_in_python(release.origin.distribution, release.origin.version))
    version = release.origin.version
    if request.cuda and parse_cuda(request.cuda, release)[0] != Version(release_cuda(release)).major:
        raise InvalidInputError(
            f"TensorFlow {version} was built with CUDA {release_cuda(release)}, and its libraries are repacked as they "
            f'are, so they cannot be had for CUDA {request.cuda}. Set `cuda` to "auto", or use `from_source`.'
        )
    return Plan(
        target=Target(
            tensorflow=version,
            distribution=release.origin.distribution,
            cuda=release_cuda(release) if request.cuda else None,
            platform=context.platform,
            gpu_architectures=release.cuda.architectures if request.cuda and release.cuda else [],
        ),
        tensorflow=release.origin,
        toolchain=toolchain,
        job=LibtensorflowJob(outputs=sorted(set(outputs), reverse=True)),
    )


def _is_from_conda(context: PlanningContext) -> bool:
    request = context.request
    if request.distribution or request.against_upload or request.against_build:
        return request.is_for_conda
    return parse_version(request.tensorflow).release < _FIRST_WHEEL_WITH_C_API


def _conda_release(context: PlanningContext) -> Release:
    request, wanted = context.request, parse_version(context.request.tensorflow)
    if not any(version.release[: len(wanted.release)] == wanted.release for version in _conda_versions(context)):
        lack = f"conda-forge has no {C_PACKAGE} {wanted}{' with CUDA' if request.cuda else ''} for {context.platform}"
        raise _no_archive(
            context, lack if request.is_for_conda else f"{_only_in_python('TensorFlow', wanted)}, and {lack}"
        )
    return context.catalog.conda.find(
        request.tensorflow, context.platform, cuda=bool(request.cuda), build=request.conda_build, package=C_PACKAGE
    )


def _conda_versions(context: PlanningContext) -> set[Version]:
    builds = context.catalog.conda.builds(context.platform, C_PACKAGE)
    return {Version(build.version) for build in builds if build.cuda or not context.request.cuda}


def _only_in_python(distribution: str, version: Version | str) -> str:
    return f"the wheel of {distribution} {version} has the C API only inside a Python extension"


def _no_archive(context: PlanningContext, reason: str) -> InvalidInputError:
    """Return the refusal of an archive, which names the nearest releases that have one."""
    request, wanted = context.request, parse_version(context.request.tensorflow)
    possible = _conda_versions(context)
    if not request.is_for_conda:
        wheels = context.catalog.releases.versions(context.platform)
        possible = {one for one in possible if one.release < _FIRST_WHEEL_WITH_C_API}
        possible |= {one for one in wheels if one.release >= _FIRST_WHEEL_WITH_C_API and not one.is_prerelease}
    series = [one for one in possible if one.release[:2] == wanted.release[:2]]
    older, newer = [one for one in possible if one < wanted], [one for one in possible if one > wanted]
    nearest = [max(series)] if series else [pick(some) for pick, some in ((max, older), (min, newer)) if some]
    advice = ""
    if nearest:
        advice = f" The nearest that can be had: {' or '.join(map(str, nearest))}"
        is_wheel_named = request.distribution and not request.is_for_conda
        advice += ", without `distribution`." if is_wheel_named else "."
    return InvalidInputError(
        f"There is no libtensorflow.tar.gz to be had: {reason}.{advice} For custom ops, `outputs` may be "
        '"framework", or "framework-archive" for that library with its headers.'
    )

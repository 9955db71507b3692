"""The planner of the kind `libtensorflow`: TensorFlow's libraries, repacked from its official wheel."""

from typing import Literal

from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.context import PlanningContext
from tffarm.model.plan import Job, Plan, toolchain_digests
from tffarm.model.request import Output
from tffarm.results import Target
from tffarm.targets.cuda import parse_cuda, release_cuda


class LibtensorflowJob(Job, frozen=True):
    kind: Literal["libtensorflow"] = "libtensorflow"
    outputs: list[Output]


JOB = LibtensorflowJob


def plan(context: PlanningContext) -> Plan:
    request, release = context.request, context.find_release()
    version = release.origin.version
    if request.cuda and parse_cuda(request.cuda, release)[0] != Version(release_cuda(release)).major:
        raise InvalidInputError(
            f"TensorFlow {version} was built with CUDA {release_cuda(release)}, and its libraries are repacked as they "
            f'are, so they cannot be had for CUDA {request.cuda}. Set `cuda` to "auto", or use `from_source`.'
        )
    outputs: list[Output] = request.outputs or ["framework", "archive"]
    if "archive" in outputs and not release.has_standalone_runtime:
        raise InvalidInputError(
            f"libtensorflow.tar.gz cannot be repacked from TensorFlow {version}: its wheel has the C API only inside "
            "a Python extension. TensorFlow's site has official archives of these releases. `outputs` may be "
            '"framework", or "framework-archive" for that library with its headers.'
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
        toolchain=toolchain_digests(context.platform, None),
        job=LibtensorflowJob(outputs=sorted(set(outputs), reverse=True)),
    )

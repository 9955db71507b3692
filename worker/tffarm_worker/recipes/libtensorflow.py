"""The recipe of the kind `libtensorflow`: TensorFlow's libraries, repacked from its wheel or from conda-forge."""

from tffarm.farm.planning.libtensorflow import PATCHELF, LibtensorflowJob
from tffarm.results import FailureKind
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.conda import pack_conda_libraries
from tffarm_worker.packaging.libtensorflow import pack_libraries, recheck_libraries

recheck = recheck_libraries


def build(context: BuildContext, job: LibtensorflowJob) -> list[OutputFile]:
    with context.journal.step("prepare", FailureKind.DEPENDENCY):
        context.tools.require_pins(context.plan.toolchain, "libtensorflow")
        release = context.release(framework_only=job.outputs == ["framework"])
        patchelf = context.tools.packages(PATCHELF) / "bin/patchelf" if PATCHELF in context.plan.toolchain else None
    if patchelf:
        return pack_conda_libraries(context, release, patchelf, job.outputs)
    return pack_libraries(context, release, job.outputs)

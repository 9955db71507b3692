"""The recipe of the kind `libtensorflow`: TensorFlow's libraries, repacked from its official wheel."""

from tffarm.farm.planning.libtensorflow import LibtensorflowJob
from tffarm.results import FailureKind
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.libtensorflow import pack_libraries, recheck_libraries

recheck = recheck_libraries


def build(context: BuildContext, job: LibtensorflowJob) -> list[OutputFile]:
    with context.journal.step("prepare", FailureKind.DEPENDENCY):
        release = context.release(framework_only=job.outputs == ["framework"])
    return pack_libraries(context, release, job.outputs)

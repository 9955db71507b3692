"""One module for each kind of build."""

from tffarm.model.plan import BazelJob, FromSourceJob, LibtensorflowJob, OpJob, WarmJob
from tffarm.model.wheels.job import WheelJob
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.recipes.bazel import build_workspace
from tffarm_worker.recipes.from_source import build_tensorflow
from tffarm_worker.recipes.libtensorflow import repack_libtensorflow
from tffarm_worker.recipes.op import build_op
from tffarm_worker.recipes.warm import warm_up
from tffarm_worker.recipes.wheel import pack_wheel


def make_outputs(context: BuildContext) -> list[OutputFile]:
    match job := context.plan.job:
        case OpJob():
            return build_op(context, job)
        case LibtensorflowJob():
            return repack_libtensorflow(context, job)
        case BazelJob():
            return build_workspace(context, job)
        case FromSourceJob():
            return build_tensorflow(context, job)
        case WarmJob():
            return warm_up(context)
        case WheelJob():
            return pack_wheel(context, job)

"""One module for each kind of build."""

from tffarm.model.plan import BazelJob, FromSourceJob, LibtensorflowJob, OpJob, WarmJob
from tffarm.model.wheels.job import WheelJob
from tffarm_worker.context.build import Product, Workshop
from tffarm_worker.recipes.bazel import build_workspace
from tffarm_worker.recipes.from_source import build_tensorflow
from tffarm_worker.recipes.libtensorflow import repack_libtensorflow
from tffarm_worker.recipes.op import build_op
from tffarm_worker.recipes.warm import warm_up
from tffarm_worker.recipes.wheel import pack_wheel


def make_products(shop: Workshop) -> list[Product]:
    match job := shop.plan.job:
        case OpJob():
            return build_op(shop, job)
        case LibtensorflowJob():
            return repack_libtensorflow(shop, job)
        case BazelJob():
            return build_workspace(shop, job)
        case FromSourceJob():
            return build_tensorflow(shop, job)
        case WarmJob():
            return warm_up(shop)
        case WheelJob():
            return pack_wheel(shop, job)

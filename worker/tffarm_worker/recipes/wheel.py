"""A wheel."""

from tffarm.wheels.job import WheelJob
from tffarm_worker.workshop import Product, Workshop


def pack_wheel(shop: Workshop, job: WheelJob) -> list[Product]:
    raise NotImplementedError

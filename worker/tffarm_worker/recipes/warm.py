"""Warm."""

from tffarm_worker.workshop import Product, Workshop


def warm_up(shop: Workshop) -> list[Product]:
    raise NotImplementedError

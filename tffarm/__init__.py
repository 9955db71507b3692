"""A build farm for TensorFlow custom ops and libtensorflow."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tffarm.client.http import Client
    from tffarm.client.load_op import OpBuildError, load_op
    from tffarm.errors import FarmError

__all__ = ["Client", "FarmError", "OpBuildError", "load_op"]

# Every command imports this package, and few need these.
_HOMES = {"Client": "client.http", "FarmError": "errors", "OpBuildError": "client.load_op", "load_op": "client.load_op"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

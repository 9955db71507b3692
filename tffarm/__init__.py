"""A build farm for TensorFlow custom ops and libtensorflow."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tffarm.client import Client
    from tffarm.errors import FarmError
    from tffarm.loading import OpBuildError, load_op

__all__ = ["Client", "FarmError", "OpBuildError", "load_op"]

# Every command imports this package, and few need these.
_HOMES = {"Client": "client", "FarmError": "errors", "OpBuildError": "loading", "load_op": "loading"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

"""Picks this package's op libraries for the TensorFlow that is installed, and loads them.

Every wheel carries a copy of this file, so it needs nothing but TensorFlow, and runs on Python 3.6.
"""

import ctypes
import inspect
import json
from importlib import import_module
from pathlib import Path
from typing import Any, Dict, Iterable, List  # noqa: UP035

MANIFEST = "libraries.json"

Ops = Dict[str, Any]  # noqa: UP006
Variants = List[Dict[str, Any]]  # noqa: UP006


def load_package(init_file: str) -> Ops:
    """What the package's `__init__` exports."""
    package = Path(init_file).parent
    tensorflow = import_module("tensorflow")
    variants = json.loads((package / MANIFEST).read_text("utf-8"))
    variant = choose(package.name, variants, tensorflow.__version__, _usable_cuda(tensorflow))
    libraries = [package / variant["folder"] / name for name in variant["load"]]
    ops = load_libraries(tensorflow, libraries)
    return dict(ops, __all__=sorted(ops), __libraries__=libraries)


def choose(package: str, variants: Variants, found: str, cuda: str) -> Any:
    """A C++ op is bound to one release. `cuda` is TensorFlow's own major version of it, or empty without a GPU."""
    fitting = [variant for variant in variants if _release(variant["tensorflow"]) == _release(found)]
    if not fitting:
        held = ", ".join(dict.fromkeys(variant["tensorflow"] for variant in variants))
        raise ImportError(
            f"{package} has libraries for TensorFlow {held}, but found TensorFlow {found}. "
            f"Install one of those, or build {package} for {found}.",
            name=package,
        )

    def preference(variant: Any) -> Any:
        return bool(variant["cuda"]) == bool(cuda), (variant["cuda"] or "").partition(".")[0] == cuda

    return max(reversed(fitting), key=preference)


def load_libraries(tensorflow: Any, libraries: Iterable[Path]) -> Ops:
    """The functions that TensorFlow generates for their ops, by name."""
    modules = [tensorflow.load_op_library(str(library)) for library in libraries]
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if inspect.isfunction(value) and inspect.unwrap(value).__module__ == module.__name__
        if not (name.startswith("_") or name.endswith("_eager_fallback"))
    }


def _release(version: str) -> str:
    """TensorFlow calls itself 2.20.0-rc0 where its wheel is 2.20.0rc0, and knows nothing of a post-release."""
    return version.replace("-", "").partition(".post")[0]


def _usable_cuda(tensorflow: Any) -> str:
    if not tensorflow.test.is_built_with_cuda():
        return ""
    # Asking TensorFlow for its GPUs would start CUDA, before the program has set CUDA_VISIBLE_DEVICES or forked.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""
    build_info: Any = getattr(tensorflow.sysconfig, "get_build_info", dict)()
    return str(build_info.get("cuda_version", "unknown")).partition(".")[0]

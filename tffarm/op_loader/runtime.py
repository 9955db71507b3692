"""Picks this package's op libraries for the TensorFlow that is installed, and loads them.

Every wheel carries a copy of this file and of fingerprint.py, so they need only TensorFlow, and run on Python 3.6.
"""

import ctypes
import inspect
import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any, Dict, Iterable, List  # noqa: UP035

from .fingerprint import differences, read_fingerprint

MANIFEST = "libraries.json"

Ops = Dict[str, Any]  # noqa: UP006
Variants = List[Dict[str, Any]]  # noqa: UP006


def load_package(init_file: str) -> Ops:
    """Load the variant that matches the installed TensorFlow, and return what the package's `__init__` exports."""
    package = Path(init_file).parent
    tensorflow = import_module("tensorflow")
    variants = json.loads((package / MANIFEST).read_text("utf-8"))
    variant = choose(package.name, variants, tensorflow.__version__, _usable_cuda(tensorflow))
    return load_variant(tensorflow, package.name, variant, package / variant["folder"])


def load_variant(tensorflow: Any, name: str, variant: Any, folder: Path) -> Ops:
    """Load a variant's libraries, and return the attributes of a module that exposes their ops.

    Raise ImportError, before loading anything, if the ABI differs or another build of an op is already registered.
    """
    libraries = [folder / file for file in variant["load"]]
    _require_abi(tensorflow, name, variant)
    # TensorFlow would load the library regardless, keep the old op, and fail when it finds two kernels for it.
    registered = _registered_ops(variant["ops"])
    if registered and not any(map(_is_loaded, libraries)):
        raise ImportError(
            f"This process already has another build of {', '.join(registered)}, and TensorFlow cannot replace an op. "
            f"Restart Python, and load only {name}.",
            name=name,
        )
    ops = _load_libraries(tensorflow, libraries)
    return dict(ops, __all__=sorted(ops), __libraries__=libraries)


def choose(package: str, variants: Variants, found: str, cuda: str) -> Any:
    """Return the best variant for the TensorFlow version `found`. A C++ op works with only one release.

    `cuda` is the major version of CUDA that TensorFlow was built with, or "" if it cannot use a GPU.
    """
    matching = [variant for variant in variants if _normalized(variant["tensorflow"]) == _normalized(found)]
    if not matching:
        versions = ", ".join(dict.fromkeys(variant["tensorflow"] for variant in variants))
        raise ImportError(
            f"{package} has libraries for TensorFlow {versions}, but found TensorFlow {found}. "
            f"Install one of those, or build {package} for {found}.",
            name=package,
        )

    def preference(variant: Any) -> Any:
        return bool(variant["cuda"]) == bool(cuda), (variant["cuda"] or "").partition(".")[0] == cuda

    return max(reversed(matching), key=preference)


def _require_abi(tensorflow: Any, name: str, variant: Any) -> None:
    if not variant["abi"]:
        return
    try:
        difference = differences(variant["abi"], read_fingerprint(_framework(tensorflow)))
    except (OSError, ValueError) as error:
        difference = f"Its framework library cannot be read: {error}."
    if difference:
        pythons = f" on Python {', '.join(variant['pythons'])}" if variant["pythons"] else ""
        requirement = f"{'tf-nightly' if 'dev' in variant['tensorflow'] else 'tensorflow'}=={variant['tensorflow']}"
        raise ImportError(
            f"{name} was built for TensorFlow {variant['tensorflow']}{pythons}. The TensorFlow in "
            f"{tensorflow.sysconfig.get_lib()} is another build, with another ABI, in which it could crash or compute "
            f"wrong values. {difference} Build it for this one, with `tffarm build --against`. If it came as a wheel, "
            f"it needs an environment with `pip install {requirement}`{pythons}.",
            name=name,
        )


def _framework(tensorflow: Any) -> Path:
    paths = sorted(Path(tensorflow.sysconfig.get_lib()).glob("libtensorflow_framework.*"))
    if not paths:
        raise ValueError("there is none")
    return paths[-1]


def _registered_ops(ops: Iterable[str]) -> List[str]:  # noqa: UP006
    registry = import_module("tensorflow.python.framework.op_def_registry")
    find = getattr(registry, "get", None) or registry.get_registered_ops().get  # `get` is new in 2.1.
    return [op for op in ops if find(op)]


def _is_loaded(library: Path) -> bool:
    try:
        ctypes.CDLL(str(library), mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _load_libraries(tensorflow: Any, libraries: Iterable[Path]) -> Ops:
    """Load the libraries, and return the Python functions that TensorFlow generates for their ops, by name."""
    modules = [tensorflow.load_op_library(str(library)) for library in libraries]
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if inspect.isfunction(value) and inspect.unwrap(value).__module__ == module.__name__
        if not (name.startswith("_") or name.endswith("_eager_fallback"))
    }


def _normalized(version: str) -> str:
    """Return what a wheel's version and its `tf.__version__` have in common.

    The latter is 2.20.0-rc0 for 2.20.0rc0 and 2.21.0-dev20250801 for 2.21.0.dev20250801, and omits `.postN`.
    """
    return version.replace("-", "").replace(".dev", "dev").partition(".post")[0]


def _usable_cuda(tensorflow: Any) -> str:
    """Return TensorFlow's major version of CUDA, or "" for a CPU build or a machine with no NVIDIA driver."""
    if not tensorflow.test.is_built_with_cuda():
        return ""
    # Asking TensorFlow for its GPUs would start CUDA, before the program has set CUDA_VISIBLE_DEVICES or forked.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""
    build_info: Any = getattr(tensorflow.sysconfig, "get_build_info", dict)()
    return str(build_info.get("cuda_version", "unknown")).partition(".")[0]

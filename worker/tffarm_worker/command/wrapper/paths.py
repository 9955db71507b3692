"""The flags that say where TensorFlow and CUDA are. The driver knows that itself, and a project often has it wrong."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tffarm.model.flags import INCLUDE_FLAGS, INPUT, Flag
from tffarm_worker.command.wrapper.call import Call

_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_IN_TENSORFLOW = ("Eigen", "absl", "google/protobuf")
_TENSORFLOW_HEADERS = re.compile(r"/.*/tensorflow(?:_core)?/include(/.*)?")
_TENSORFLOW_FOLDER = re.compile(r"(.*/tensorflow(?:_core)?)(?:/|$)|.*tensorflow.*", re.IGNORECASE)
_CUDA_FOLDER = re.compile(r"/(?:.*?/)?cuda(?:[-/](\d+\.\d+))?(?=/|$)", re.IGNORECASE)


def names_tensorflow(flags: Iterable[Flag]) -> bool:
    """Return whether the flags or the environment put some TensorFlow's headers on the include path."""
    folders = [flag.value or "" for flag in flags if flag.name in INCLUDE_FLAGS]
    folders += [folder for name in _INCLUDE_VARIABLES for folder in os.environ.get(name, "").split(":") if folder]
    return any(_TENSORFLOW_HEADERS.fullmatch(str(Path(folder).resolve())) for folder in folders)


def correct_paths(call: Call) -> list[Flag]:
    """Return the call's flags without the folders that the driver supplies, and report those of another machine."""
    _check_cuda(call, call.invocation.program)
    flags, follows_tensorflow = [], False
    for flag in call.invocation.flags:
        path = flag.value or ""
        if flag.name in (*INCLUDE_FLAGS, "-L", INPUT):
            _check_tensorflow(call, path)
            _check_cuda(call, path)
        if flag.name == "-I" and follows_tensorflow and any(Path(path, name).is_dir() for name in _IN_TENSORFLOW):
            # It stays behind TensorFlow's folder, which the driver gives as a system folder.
            flag = replace(flag, name="-isystem")
        follows_tensorflow |= flag.name == "-I" and bool(_TENSORFLOW_HEADERS.fullmatch(path))
        flags += _include_flags(call, flag, path) if flag.name in INCLUDE_FLAGS else [flag]
    return flags


def _include_flags(call: Call, flag: Flag, folder: str) -> list[Flag]:
    """Return what is left of an include flag. Kept as it is, it would get ahead of the farm's repairs of headers."""
    real = Path(folder).resolve()
    if real == Path(call.layout.cuda_home, "include").resolve():
        return []
    match = _TENSORFLOW_HEADERS.fullmatch(str(real))
    if not match or (real.is_relative_to(call.layout.sources) and real.exists()):
        return [flag]
    inside = f"{call.layout.tensorflow_headers}{match[1] or ''}"
    return [] if inside in call.config.tensorflow_include_dirs else [replace(flag, value=inside)]


def _check_tensorflow(call: Call, path: str) -> None:
    match = _TENSORFLOW_FOLDER.match(path)
    if match and path.startswith(("/", "~")) and not path.startswith(call.layout.sources):
        folder = match[1] or path
        if not Path(folder).exists():
            call.tell("path-replaced", f"{folder} is another machine's TensorFlow. The farm's was used.")


def _check_cuda(call: Call, path: str) -> None:
    cuda, match = call.config.cuda, _CUDA_FOLDER.match(path)
    if cuda and match and not path.startswith(call.layout.sources):
        is_other_version = match[1] and match[1] != cuda.version
        if is_other_version or not Path(match[0]).exists():
            call.tell("path-replaced", f"{match[0]} is another machine's toolkit. CUDA {cuda.version} was used.")

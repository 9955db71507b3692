"""Calls a hook of a PEP 517 backend. This is a program for the sandbox, in any Python from 3.6 on.

Its arguments are the backend, the hook, the file for the hook's result, the folder for a wheel, and `backend-path`.
"""

import importlib
import importlib.util
import json
import sys
from functools import reduce
from pathlib import Path

_HERE = Path(__file__).resolve().parent


def submitted_files(folder: str = "") -> "list[str]":
    """A file finder for setuptools, in place of that of setuptools-scm, which finds nothing without Git's files."""
    paths: list[str] = json.loads((_HERE / "submitted.json").read_text())
    return paths


def _offer_file_finder() -> None:
    info = _HERE / "tffarm_finder-1.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text("Name: tffarm-finder\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[setuptools.file_finders]\ntffarm = {Path(__file__).stem}:submitted_files\n"
    )
    sys.path.append(str(_HERE))


def main(backend: str, hook: str, result: str, wheels: str, *backend_path: str) -> None:
    sys.path[:1] = [str(Path(folder).resolve()) for folder in backend_path]
    if importlib.util.find_spec("setuptools_scm"):
        _offer_file_finder()
    module, _, attributes = backend.partition(":")
    hooks = reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    # Only `build_wheel` is mandatory.
    value = hooks.build_wheel(wheels) if hook == "build_wheel" else getattr(hooks, hook, list)()
    Path(result).write_text(json.dumps(value))


if __name__ == "__main__":
    main(*sys.argv[1:])

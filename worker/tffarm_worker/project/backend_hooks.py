"""Calls a hook of a PEP 517 backend. This is a program for the sandbox, in any Python from 3.6 on.

Its arguments are the backend, the hook, the file for the hook's result, the folder for a wheel, and `backend-path`.
"""

import importlib
import json
import sys
from functools import reduce
from pathlib import Path


def main(backend: str, hook: str, result: str, wheels: str, *backend_path: str) -> None:
    sys.path[:1] = [str(Path(folder).resolve()) for folder in backend_path]
    module, _, attributes = backend.partition(":")
    hooks = reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    # Only `build_wheel` is mandatory.
    value = hooks.build_wheel(wheels) if hook == "build_wheel" else getattr(hooks, hook, list)()
    Path(result).write_text(json.dumps(value))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Make .venv, with pip and uv in it, from whichever Python 3.10 or newer the machine has. The Makefile runs this.

It uses only the standard library and pip. Where Python is too old for tffarm, conda-forge's is put in .venv/python.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

VENV = Path(".venv").absolute()
OLDEST_FOR_TFFARM = (3, 11)
OLDEST_FOR_THIS_SCRIPT = (3, 10)

INSTALL_PYTHON = """
import asyncio, sys, rattler
prefix, channel = sys.argv[1:]
client = rattler.Client.default_client()
gateway, system = rattler.Gateway(client=client), rattler.VirtualPackage.detect()
records = asyncio.run(rattler.solve([channel], ["python 3.11.*"], gateway=gateway, virtual_packages=system))
asyncio.run(rattler.install(records, prefix, client=client, show_progress=False))
"""


def main() -> None:
    version = ".".join(map(str, sys.version_info[:3]))
    if sys.version_info < OLDEST_FOR_THIS_SCRIPT:
        sys.exit(f"{sys.executable} is Python {version}. Name one of 3.10 or newer: make PYTHON=/path/to/python3")
    with tempfile.TemporaryDirectory() as scratch:
        tools = Path(scratch, "tools")
        install = [*_installer(Path(scratch)), "--quiet", "--target", str(tools)]
        _run([*install, "uv"])
        if not _has_a_usable_python():
            python = sys.executable
            if sys.version_info < OLDEST_FOR_TFFARM:
                print(f"Python {version} is too old for tffarm. Installing conda-forge's 3.11 in .venv.", flush=True)
                _run([*install, _pin_of("py-rattler")])
                channel = os.environ.get("TFFARM_CONDA_CHANNEL") or "conda-forge"
                _run([python, "-c", INSTALL_PYTHON, str(VENV / "python"), channel], PYTHONPATH=str(tools))
                python = str(VENV / "python/bin/python3")
            # venv would keep the links to another Python that an earlier attempt made.
            for link in VENV.glob("bin/python*"):
                link.unlink()
            _run([python, "-m", "venv", "--without-pip", str(VENV)])
        _run([str(tools / "bin/uv"), "pip", "install", "--quiet", "--python", str(VENV), "pip", "uv"])


def _has_a_usable_python() -> bool:
    python, check = VENV / "bin/python", f"import sys; sys.exit(sys.version_info < {OLDEST_FOR_TFFARM})"
    return python.exists() and subprocess.run([python, "-c", check]).returncode == 0


def _installer(scratch: Path) -> list[str]:
    """Return a command that installs packages. Debian and Ubuntu ship Python without one."""
    if importlib.util.find_spec("ensurepip"):
        venv.create(scratch / "venv", with_pip=True)
        return [str(scratch / "venv/bin/python"), "-m", "pip", "install", "--disable-pip-version-check"]
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", sys.executable]
    sys.exit(f"{sys.executable} has no pip and cannot make one. On Debian and Ubuntu: sudo apt install python3-venv")


def _pin_of(package: str) -> str:
    return next(word for word in Path("requirements.txt").read_text().split() if word.startswith(f"{package}=="))


def _run(command: list[str], **variables: str) -> None:
    status = subprocess.run(command, env={**os.environ, **variables}).returncode
    if status:
        sys.exit(status)


if __name__ == "__main__":
    main()

"""Python environments with real TensorFlow, and other programs from conda-forge. They are kept between runs."""

import asyncio
import hashlib
import json
import subprocess
import sys

from rattler import Channel, Client, install

from tests.harness.cache import CACHE
from tffarm.settings import Settings
from tffarm.targets.conda import record_of, solve_packages

_UV = [sys.executable, "-m", "uv"]

# For releases that have no wheel for the project's own Python: the Python to use, and what else must be as old.
_OLD = {
    "1.4.1": ("3.6", "tensorflow==1.4.1", "protobuf<3.20", "numpy<1.17"),
    "1.14.0": ("3.6", "tensorflow==1.14.0", "protobuf<3.20", "numpy<1.17"),
    "1.14.0 on 3.7": ("3.7", "tensorflow==1.14.0.*", "protobuf<3.20", "numpy<1.17"),
    "1.15.5": ("3.7", "tensorflow==1.15.5", "protobuf<3.20"),
    "2.4.4": ("3.8", "tensorflow-cpu==2.4.4", "protobuf<3.20"),
    "2.10.1": ("3.10", "tensorflow-cpu==2.10.1", "numpy<2"),
}


def programs(*specs):
    """Return the prefix of these conda-forge packages, installed so that they run on this machine."""
    prefix = CACHE.path("programs") / hashlib.sha256(" ".join(specs).encode()).hexdigest()[:12]

    def make(partial):
        channel = Settings().conda_channel
        records = [
            record_of(pin, Channel(channel).base_url)
            for pin in solve_packages(specs, "linux-64", channel, glibc="2.28")
        ]
        asyncio.run(
            install(
                records, partial, show_progress=False, client=Client.default_client(), alternative_target_prefix=prefix
            )
        )

    return CACHE.ensure(f"programs/{prefix.name}", make, print)


def tensorflow_python(version, distribution="tensorflow-cpu"):
    """Return a Python that imports this release. Install nothing into it."""
    python, *requirements = _OLD.get(version, (None, f"{distribution}=={version}"))

    def make(folder):
        if python:
            subprocess.run([programs(f"python {python}.*") / "bin/python", "-m", "venv", folder], check=True)
            pip = [folder / "bin/python", "-m", "pip", "install", "--quiet"]
            subprocess.run([*pip, "--upgrade", "pip"], check=True)
            subprocess.run([*pip, "--no-compile", "--prefer-binary", *requirements], check=True)
        else:
            subprocess.run([*_UV, "venv", "--quiet", "--python", sys.executable, folder], check=True)
            subprocess.run([*_UV, "pip", "install", "--quiet", "--python", folder, *requirements], check=True)

    return CACHE.ensure(f"pythons/{requirements[0]}", make, print) / "bin/python"


def conda_python():
    """Return a Python with conda-forge's TensorFlow 2.19.1, which has another protobuf and Abseil than pip's."""
    python = "{}.{}".format(*sys.version_info)
    name = f"pythons/conda-forge-{python}"

    def make(folder):
        # The farm's own solver describes no processor, and this package asks for one.
        create = [programs("micromamba") / "bin/micromamba", "create", "--quiet", "--yes", "--override-channels"]
        create += ["--channel", Settings().conda_channel, "--prefix", folder / "env"]
        create += ["--relocate-prefix", CACHE.path(name) / "env", f"python={python}", "tensorflow-cpu=2.19.1"]
        subprocess.run(create, check=True)

    return CACHE.ensure(name, make, print) / "env/bin/python"


def evaluate(python, library, expression):
    """Return the value of an expression in `ops`, the loaded library, as a list."""
    program = f"""
import json, sys, tensorflow as tf
ops = tf.load_op_library(sys.argv[1])
result = {expression}
print(json.dumps((result.numpy() if hasattr(result, "numpy") else tf.Session().run(result)).tolist()))
"""
    run = subprocess.run([python, "-c", program, library], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr[-3000:]
    return json.loads(run.stdout.splitlines()[-1])


class Environment:
    """An empty virtual environment that sees one Python's TensorFlow, and not tffarm."""

    def __init__(self, folder, python):
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
        self.python = folder / "bin/python"
        site = next(folder.glob("lib/*/site-packages"))
        shared = next(python.parent.parent.glob("lib/*/site-packages"))
        (site / "tensorflow.pth").write_text(str(shared))
        # The project's pip may be too new for an old Python, which brings its own.
        has_pip = (shared / "pip").exists()
        self._pip = [self.python, "-m", "pip"] if has_pip else [sys.executable, "-m", "pip", "--python", self.python]

    def install(self, *arguments):
        options = ["--isolated", "--no-input", "--no-cache-dir", "--disable-pip-version-check"]
        return subprocess.run(
            [*self._pip, "install", *options, *arguments], capture_output=True, text=True, timeout=300
        )

    def run(self, program):
        return subprocess.run([self.python, "-I", "-c", program], capture_output=True, text=True, timeout=300)

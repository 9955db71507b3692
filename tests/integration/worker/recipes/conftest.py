import subprocess
import sys

import pytest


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


@pytest.fixture
def environment(tmp_path):
    return lambda python, name="environment": Environment(tmp_path / name, python)

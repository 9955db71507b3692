import subprocess
import sys

import pytest


class Environment:
    """An empty virtual environment that sees one Python's TensorFlow, and not tffarm."""

    def __init__(self, folder, python):
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
        self.python = folder / "bin/python"
        site = next(folder.glob("lib/*/site-packages"))
        (site / "tensorflow.pth").write_text(str(next(python.parent.parent.glob("lib/*/site-packages"))))
        self._pip = [sys.executable, "-m", "pip", "--python", self.python]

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

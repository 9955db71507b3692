import os
import shutil
import subprocess

import pytest

from tests.harness.pythons import programs


@pytest.fixture(scope="package")
def prefix(farm, tmp_path_factory):
    """libtensorflow 2.19.1, installed in one folder and then moved to another."""
    folder = tmp_path_factory.mktemp("native")
    run = farm.run("get", "--tensorflow", "2.19.1", "--prefix", folder / "installed")
    assert run.returncode == 0, run.stderr
    yield (folder / "installed").rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.fixture
def shell(prefix, tmp_path):
    """Runs a command line with a C and C++ compiler and these other programs, and no LD_LIBRARY_PATH."""

    def run(command, *specs, cwd=tmp_path, **variables):
        prefixes = [programs(*wanted) for wanted in (specs, ("gcc 13.*", "gxx 13.*", "make", "pkg-config")) if wanted]
        environment = {
            "PATH": os.pathsep.join([*(str(folder / "bin") for folder in prefixes), os.defpath]),
            "HOME": str(tmp_path),
            "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"),
            **{name: str(value) for name, value in variables.items()},
        }
        finished = subprocess.run(
            command, shell=True, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
        )
        assert finished.returncode == 0, (finished.stdout + finished.stderr)[-4000:]
        return finished.stdout.strip().rpartition("\n")[2]

    return run

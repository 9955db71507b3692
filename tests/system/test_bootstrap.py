"""`make demo` sets up from the Pythons that Debian and Ubuntu ship."""

import shutil
import subprocess
import sys

import pytest

from tests.harness.farms import EXAMPLES, environment
from tests.harness.pythons import programs

REPOSITORY = EXAMPLES.parent


@pytest.mark.slow
@pytest.mark.parametrize("python", ["python 3.10.*", "python <3.11.4,>=3.11", "python 3.12.*"])
def test_the_demo_runs_and_an_archive_installs(tmp_path, python):
    copy = tmp_path / "checkout"
    shutil.copytree(REPOSITORY, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "demo-output", "__pycache__"))
    settings = environment({"data_dir": tmp_path / "data"})

    subprocess.run(["make", "demo", f"PYTHON={programs(python)}/bin/python"], cwd=copy, env=settings, check=True)
    get = [".venv/bin/tffarm", "get", "libtensorflow_framework.tar.gz", "--tensorflow=2.19.1", "--prefix=prefix"]
    subprocess.run(get, cwd=copy, env=settings, check=True)

    assert (copy / "demo-output/running_max.so").exists()
    assert (copy / "prefix/lib/libtensorflow_framework.so").exists()


def test_a_python_with_no_installer_is_told_what_to_install(tmp_path):
    # Debian's Python lacks these two modules until python3-venv or python3-pip is installed.
    program = (
        "import runpy, sys; sys.modules.update(ensurepip=None, pip=None); runpy.run_path(sys.argv[1], {}, '__main__')"
    )
    command = [sys.executable, "-c", program, REPOSITORY / "bootstrap.py"]

    run = subprocess.run(command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    assert (run.returncode, "sudo apt install python3-venv" in run.stderr) == (1, True)
    assert not list(tmp_path.iterdir())

import pytest

from tests.harness.binaries import Binaries
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned


@pytest.fixture
def make(tmp_path, toolchain, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return Binaries(tmp_path, toolchain)


@pytest.fixture(scope="session")
def nvcc():
    settings = Settings()
    prefix = install_packages(pinned("cuda-12.4/toolkit"), settings.conda_channel, Tools(settings.tools_dir), print)
    return [prefix / "bin/nvcc", f"-I{prefix}/targets/x86_64-linux/include", "-Xcompiler", "-fPIC", "-c"]

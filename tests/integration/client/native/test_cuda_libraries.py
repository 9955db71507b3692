import os
import re
import shutil
import tarfile

import pytest

from tests.harness.binaries import Binaries, run
from tests.harness.farms import tffarm
from tests.harness.indexes import filename, serving
from tests.harness.ops import zip_of
from tffarm.client.cuda_libraries import cuda_libraries, has_cuda_libraries
from tffarm.client.prefix import install
from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.results import Target
from tffarm.settings import Settings

CUBLAS = "nvidia_cublas_cu12-12.5-py3-none-manylinux2014_x86_64.whl"
REQUIRED = ["cudart.so.12", "cublas.so.12", "cublasLt.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12"]
REQUIRED = [f"lib{name}" for name in (*REQUIRED, "cudnn.so.9")]
# TensorFlow calls this function only once it has seen a GPU.
TRY_DLOPEN = """
void try_dlopen(void *) __asm__("_ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv");
int main(void) { void *status[4]; try_dlopen(status); return 0; }
"""


def published(name, files, *requires):
    metadata = "".join(f"Requires-Dist: {one}\n" for one in requires)
    information = {f"{name}-1.dist-info/METADATA": metadata, f"{name}-1.dist-info/License.txt": "terms"}
    return zip_of(files | information).getvalue()


@pytest.fixture
def index():
    tensorflow = {
        "tensorflow/libtensorflow_framework.so.2": "",
        "tensorflow/python/platform/build_info.py": "is_cuda_build = True\ncuda_version = '12.5'",
    }
    extra = [f"{one}; extra == 'and-cuda'" for one in ("nvidia-cublas-cu12==12.5", "tensorrt")]
    cublas = {"nvidia/cublas/lib/libcublas.so.12": "12.5", "nvidia/cublas/include/cublas.h": ""}
    nvcc = {"nvidia/cuda_nvcc/bin/ptxas": "", "nvidia/cuda_nvcc/bin/__init__.py": ""}
    files = {
        filename("2.19.1"): published("tensorflow", tensorflow, "numpy", *extra),
        filename("2.18.0"): published("tensorflow", tensorflow),
        CUBLAS: published("nvidia_cublas_cu12", cublas, "nvidia-cuda-nvcc-cu12"),
        CUBLAS.replace("12.5", "12.9"): published("nvidia_cublas_cu12", {}),
        CUBLAS.replace("cublas", "cuda_nvcc"): published("nvidia_cuda_nvcc_cu12", nvcc),
    }
    with serving(files=files) as index:
        yield index


@pytest.fixture
def additions(index, tmp_path):
    def find(version="2.19.1"):
        target = Target(tensorflow=version, distribution="tensorflow", cuda="12.5", platform="linux-x86_64")
        return cuda_libraries(target, Settings(index_url=f"{index.url}/simple/", tools_dir=tmp_path / "tools"), print)

    return find


@pytest.fixture
def archive(tmp_path):
    with tarfile.open(tmp_path / "archive.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("lib/libtensorflow.so"))
    return tmp_path / "archive.tar.gz"


def files_of(prefix):
    names = (str(path.relative_to(prefix)) for path in prefix.rglob("*") if path.is_file())
    return {name for name in names if not name.startswith("share/tffarm")}


def test_the_required_wheels_are_installed_kept_after_a_move_and_removed(index, additions, archive, tmp_path):
    install(archive, tmp_path / "first", additions())
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    installed = files_of(prefix)
    assert installed == {
        "lib/libtensorflow.so",
        "lib/libcublas.so.12",
        "nvidia/cuda_nvcc/bin/ptxas",
        "share/licenses/nvidia_cublas_cu12/License.txt",
        "share/licenses/nvidia_cuda_nvcc_cu12/License.txt",
    }
    assert os.access(prefix / "nvidia/cuda_nvcc/bin/ptxas", os.X_OK)

    (prefix / "lib/libcublas.so.12").unlink()
    again = additions()
    index.requests.clear()
    install(archive, prefix, again)
    assert (index.opened(), files_of(prefix), has_cuda_libraries(prefix)) == ({CUBLAS}, installed, True)

    install(archive, prefix)
    assert (files_of(prefix), has_cuda_libraries(prefix)) == ({"lib/libtensorflow.so"}, False)


def test_a_wheel_with_another_digest_changes_nothing(index, additions, archive, tmp_path):
    found = additions()
    index.files[CUBLAS] = published("nvidia_cublas_cu12", {"nvidia/cublas/lib/libcublas.so.12": "other"})
    with pytest.raises(UnavailableError, match="SHA-256"):
        install(archive, tmp_path / "prefix", found)
    assert not [*(tmp_path / "prefix").iterdir()]


def test_a_library_of_the_users_is_noticed_before_the_download(index, additions, archive, tmp_path):
    (tmp_path / "prefix/lib").mkdir(parents=True)
    (tmp_path / "prefix/lib/libcublas.so.12").write_text("mine")
    found = additions()
    index.requests.clear()
    with pytest.raises(InvalidInputError, match=r"already has lib/libcublas\.so\.12"):
        install(archive, tmp_path / "prefix", found)
    assert not index.requests


def test_a_release_that_names_no_wheels_is_refused(additions):
    with pytest.raises(InvalidInputError, match="names no wheels"):
        additions("2.18.0")


@pytest.mark.parametrize("options", [[], ["--cuda=cpu", "--prefix=unused"]])
def test_they_need_a_prefix_and_a_cuda_build(options, tmp_path):
    refused = tffarm("get", "--tensorflow=2.19.1", "--cuda-libraries", *options, cwd=tmp_path)
    assert (refused.returncode, "needs --prefix" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_tensorflows_own_loader_finds_them_in_a_moved_prefix(farm, tmp_path):
    def check(prefix):
        return tffarm("check", prefix / "lib/libtensorflow.so", "--against", prefix, "--gpu", "H100")

    def opened(prefix):
        flags = tffarm("flags", "--prefix", prefix).stdout.split()
        Binaries(tmp_path).gcc("main", TRY_DLOPEN, *flags)
        log = run(tmp_path / "main", env={"TF_CPP_VMODULE": "dso_loader=1", "LD_DEBUG": "files"}).stderr
        loaded = re.findall(rf"calling init: {re.escape(str(prefix))}\S*/(\S+)", log)
        return set(re.findall(r"Successfully opened dynamic library (\S+)", log)).intersection(loaded)

    first = tmp_path / "first"
    plain = farm.run("get", "--tensorflow=2.19.1", "--cuda=auto", "--prefix", first, timeout=1800)
    assert ", ".join(REQUIRED) in plain.stdout, plain.stderr
    assert "cuda-libraries-missing" in check(first).stdout
    assert not opened(first)

    whole = farm.run("get", "--tensorflow=2.19.1", "--cuda-libraries", "--prefix", first, timeout=1800)
    assert re.search(r"GB to download and \d\.\d GB installed", whole.stderr), whole.stderr
    moved = first.rename(tmp_path / "moved")
    assert check(moved).stdout.startswith("PASS")
    assert opened(moved) >= set(REQUIRED)
    shutil.rmtree(moved)

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.farms import EXAMPLES, serve
from tests.harness.ops import RUNNING_MAX, succeeded
from tffarm.disk.backports import tarfile

ROUTE = "/v1/tensorflow/2.19/linux-x86_64/cpu"


@pytest.fixture(scope="module")
def unpacked(farm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("libtensorflow")
    subprocess.run(["curl", "-fsSLO", f"{farm.url}{ROUTE}/libtensorflow.tar.gz"], cwd=folder, check=True)
    with tarfile.open(folder / "libtensorflow.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_a_request_without_sources_yields_both_files_checked(farm, unpacked):
    result = succeeded(farm.client.build({"tensorflow": "2.19.1"}))

    assert result.cached
    assert [artifact.name for artifact in result.artifacts] == ["libtensorflow_framework.so", "libtensorflow.tar.gz"]
    for artifact in result.artifacts:
        assert (artifact.link_check.verdict, artifact.link_check.load_test.status) == ("pass", "passed")


def test_the_archive_has_the_official_layout(unpacked):
    for stem in ("libtensorflow", "libtensorflow_framework"):
        assert (unpacked / f"lib/{stem}.so").readlink() == Path(f"{stem}.so.2")
        assert (unpacked / f"lib/{stem}.so.2").readlink() == Path(f"{stem}.so.2.19.1")
    assert "Apache License" in (unpacked / "LICENSE").read_text()
    assert (unpacked / "THIRD_PARTY_TF_C_LICENSES").stat().st_size


def test_a_c_program_and_an_op_link_with_one_flag_each_and_compute(unpacked):
    flags = ["-Iinclude", "-Llib", "-Wl,-rpath,$ORIGIN/lib"]
    (unpacked / "op.cc").write_text(RUNNING_MAX)
    op = ["g++", "-std=c++17", "-DNDEBUG", "-w", "-shared", "-fPIC", "op.cc", *flags, "-ltensorflow_framework"]
    subprocess.run([*op, "-Wl,-z,defs", "-o", "op.so"], cwd=unpacked, check=True)
    program = ["gcc", EXAMPLES / "c/run_op.c", *flags, "-ltensorflow", "-o", "run_op"]
    subprocess.run(program, cwd=unpacked, check=True)

    assert subprocess.check_output(["./run_op", "./op.so"], cwd=unpacked, text=True) == "TensorFlow 2.19.1: 3 3 4 4 5\n"


def test_dlopen_finds_the_c_api(unpacked):
    program = "import ctypes as c; f = c.CDLL('lib/libtensorflow.so').TF_Version; f.restype = c.c_char_p; print(f())"

    assert subprocess.check_output([sys.executable, "-c", program], cwd=unpacked, text=True) == "b'2.19.1'\n"


def test_the_framework_library_alone_fetches_only_its_part_of_the_wheel(tmp_path):
    with serve(tmp_path / "data", tools_dir=tmp_path / "tools") as farm:
        plain, by_soname = (farm.http.get(f"{ROUTE}/libtensorflow_framework.so{ending}") for ending in ("", ".2"))

    assert plain.content.startswith(b"\x7fELF")
    assert plain.content == by_soname.content
    files = filter(Path.is_file, (tmp_path / "tools/v1/tensorflow").rglob("*"))
    fetched = [path.name for path in files if path.suffix not in (".lock", ".size")]
    assert sorted(fetched) == ["cuda_config.h", "libtensorflow_framework.so.2"]


@pytest.mark.slow
@pytest.mark.parametrize(("version", "soname"), [("1.4.1", "so"), ("1.15.5", "so.1"), ("2.10.1", "so.2")])
def test_an_old_release_gives_its_framework_library_with_its_headers(farm, tmp_path, version, soname):
    result = succeeded(farm.client.build({"tensorflow": version, "outputs": ["framework-archive"]}))

    with tarfile.open(farm.client.download(result.artifacts[0], tmp_path)) as archive:
        assert {f"lib/libtensorflow_framework.{soname}", "include/tensorflow/core/framework/op.h"} <= {
            *archive.getnames()
        }

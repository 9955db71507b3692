"""libtensorflow 2.8, which comes from conda-forge."""

from pathlib import Path

import pytest

from tests.harness.farms import tffarm
from tests.harness.ops import succeeded
from tests.harness.prefixes import moved_prefix

SQUARE = r"""#include <stdio.h>
#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"
int main(void) {
  TF_Status *status = TF_NewStatus();
  TFE_Context *context = TFE_NewContext(TFE_NewContextOptions(), status);
  TF_Tensor *tensor = TF_AllocateTensor(TF_FLOAT, NULL, 0, sizeof(float));
  *(float *)TF_TensorData(tensor) = 1.5f;
  TFE_Op *op = TFE_NewOp(context, "Square", status);
  TFE_OpAddInput(op, TFE_NewTensorHandle(tensor, status), status);
  TFE_TensorHandle *result;
  int count = 1;
  TFE_Execute(op, &result, &count, status);
  if (TF_GetCode(status) != TF_OK) return 1;
  printf("%s %g\n", TF_Version(), *(float *)TF_TensorData(TFE_TensorHandleResolve(result, status)));
  return 0;
}
"""
RESULT = "2.8.0 2.25"


@pytest.fixture(scope="module")
def prefix(farm, tmp_path_factory):
    with moved_prefix(farm, "2.8.0", tmp_path_factory.mktemp("conda")) as moved:
        yield moved


@pytest.fixture(autouse=True)
def source(tmp_path):
    (tmp_path / "main.c").write_text(SQUARE)


def test_a_c_program_runs_from_a_moved_prefix(prefix, shell):
    assert shell("cc main.c $(pkg-config --cflags --libs tensorflow) && ./a.out") == RESULT


def test_a_program_keeps_the_systems_libraries(prefix, shell):
    flags = tffarm("flags", "--prefix", prefix).stdout.strip()
    own = ["libcurl.so.4", "libz.so.1", "libstdc++.so.6"]
    link = f"/usr/bin/gcc -B/usr/bin main.c {flags} -Wl,--no-as-needed {' '.join(f'-l:{name}' for name in own)}"

    assert shell(f"{link} && ./a.out") == RESULT
    for name in (*own, "libprotobuf"):
        path = Path(shell(f"ldd a.out | grep -F {name} | cut -d' ' -f3"))
        assert path.exists()
        assert path.is_relative_to(prefix) == (name not in own)


def test_both_files_were_loaded_and_each_library_has_its_licence(farm, prefix):
    result = succeeded(farm.client.build({"tensorflow": "2.8.0"}))

    assert (result.cached, result.target.distribution) == (True, "conda-forge")
    assert [(one.link_check.verdict, one.link_check.load_test.status) for one in result.artifacts] == [
        ("pass", "passed")
    ] * 2
    assert "Apache License" in (prefix / "LICENSE").read_text()
    assert (prefix / "THIRD_PARTY_TF_C_LICENSES").stat().st_size
    assert "OpenSSL" in (prefix / "share/licenses/openssl/LICENSE").read_text()
    assert "GCC-exception" in (prefix / "share/licenses/conda-forge.txt").read_text()


@pytest.mark.slow
def test_cmake_links_it(prefix, shell, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(x C)\nfind_package(TensorFlow 2.8 REQUIRED)\n"
        "add_executable(main main.c)\ntarget_link_libraries(main TensorFlow::tensorflow)\n"
    )
    assert shell(f"cmake -B build -DCMAKE_PREFIX_PATH={prefix} && cmake --build build && build/main", "cmake") == RESULT


@pytest.mark.slow
def test_bazel_links_it(run_with_bazel):
    assert run_with_bazel(SQUARE) == RESULT


@pytest.mark.slow
def test_a_newer_release_can_come_from_conda_forge_too(farm, shell, tmp_path):
    run = farm.run("get", "--tensorflow=2.19.1", "--distribution=conda-forge", "--prefix", tmp_path / "newer")
    assert run.returncode == 0, run.stderr
    flags = tffarm("flags", "--prefix", tmp_path / "newer").stdout.strip()
    assert shell(f"/usr/bin/gcc -B/usr/bin main.c {flags} && ./a.out") == "2.19.1 2.25"

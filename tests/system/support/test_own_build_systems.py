"""Published projects build unedited by their own make and CMake."""

import pytest

from tests.harness.ops import codes, ops_of, succeeded
from tests.harness.projects import PROJECTS, project_sources

pytestmark = pytest.mark.slow

HOROVOD = """\
export HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_PYTORCH=1 HOROVOD_WITHOUT_MXNET=1
cmake -B build -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O0 -DCMAKE_LIBRARY_OUTPUT_DIRECTORY_DEBUG=$PWD/out &&
make -C build -j2 tensorflow
"""


def test_haste_builds_by_its_own_makefile(farm):
    request = {"tensorflow": "2.19.1", "cuda": "12.4", "gpu_architectures": ["sm_80"], "command": "make libhaste_tf"}

    result = succeeded(farm.client.build(request, project_sources("haste")))

    (library,) = result.artifacts
    assert library.name == "frameworks/tf/libhaste_tf.so"
    assert ops_of(library) == {name: ["GPU"] for name in PROJECTS["haste"]["ops"]}
    assert "flag-overridden" in codes(result.warnings)


def test_horovod_builds_by_its_own_cmake(farm):
    result = succeeded(farm.client.build({"tensorflow": "2.19.1", "command": HOROVOD}, project_sources("horovod")))

    (library,) = result.artifacts
    assert library.name.endswith("/mpi_lib.cpython-39-x86_64-linux-gnu.so")
    assert {"HorovodAllreduce", "HorovodAllgather", "HorovodBroadcast"} <= ops_of(library).keys()

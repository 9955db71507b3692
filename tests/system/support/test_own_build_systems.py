"""Published projects build unedited by their own make, CMake and setup.py."""

import pytest

from tests.harness.ops import codes, ops_of, succeeded
from tests.harness.projects import PROJECTS, project_sources
from tests.harness.pythons import Environment, tensorflow_python

pytestmark = pytest.mark.slow

HOROVOD = """\
export HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_PYTORCH=1 HOROVOD_WITHOUT_MXNET=1
cmake -B build -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O0 -DCMAKE_LIBRARY_OUTPUT_DIRECTORY_DEBUG=$PWD/out &&
make -C build -j2 tensorflow
"""
JPEG2DCT = """
import tensorflow as tf, jpeg2dct.numpy, jpeg2dct.tensorflow
grey = tf.Session().run(tf.io.encode_jpeg(tf.fill([8, 8, 1], tf.constant(200, tf.uint8)), quality=100))
print(tf.Session().run(jpeg2dct.tensorflow.decode(grey, channels=1)[0]).tolist())
print(jpeg2dct.numpy.loads(grey, channels=1)[0].tolist())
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


def test_jpeg2dct_becomes_its_own_wheel_and_computes_in_the_tensorflow_of_its_day(farm, tmp_path):
    options = ["--tensorflow", "1.15.5", "--python", "3.7", "--package", "libjpeg-turbo", "--wheel"]

    run = farm.run("build", project_sources("jpeg2dct"), *options, "-o", tmp_path, timeout=1800)

    assert run.returncode == 0, run.stdout[-3000:] + run.stderr
    (wheel,) = tmp_path.iterdir()
    assert wheel.name.startswith("jpeg2dct-0.2.4+tf1.15.5-cp37-cp37m-manylinux")
    clean = Environment(tmp_path / "clean", tensorflow_python("1.15.5"))
    installed = clean.install("--no-deps", wheel)
    assert installed.returncode == 0, installed.stderr
    computed = clean.run(JPEG2DCT)
    # An even block has only its first coefficient, which is 8 times its distance from 128.
    assert computed.stdout.splitlines() == [str([[[8 * (200 - 128)] + [0] * 63]])] * 2, computed.stderr

"""Ops for conda-forge's TensorFlow, which links the protobuf and Abseil of other packages."""

import sys
from zipfile import ZipFile

import pytest

from tests.harness.binaries import causes, check_in
from tests.harness.ops import COUNT_INPUTS, built, ops_of
from tests.harness.pythons import conda_python, evaluate
from tffarm.checker import Checker, CheckRequest
from tffarm.settings import Settings

CONDA = {"distribution": "conda-forge", "python": "{}.{}".format(*sys.version_info)}

# An unset string is protobuf's global empty one, of which libprotobuf and libprotobuf-lite each have a copy.
WITH_PROTO = {
    "note.proto": 'syntax = "proto3";\nmessage Note { string text = 1; }\n',
    "measure.cc": """
#include "absl/strings/str_cat.h"
#include "note.pb.h"
#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
using namespace tensorflow;
REGISTER_OP("Measure").Output("n: int32");
struct MeasureOp : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* c) override {
    Note note, copy;
    note.set_text(absl::StrCat(def().op(), NodeDef().device(), copy.text(), 42));
    OP_REQUIRES(c, copy.ParseFromString(note.SerializeAsString()), errors::Internal("Cannot parse"));
    Tensor* n;
    OP_REQUIRES_OK(c, c->allocate_output(0, {}, &n));
    n->scalar<int32>()() = copy.text().size();
  }
};
REGISTER_KERNEL_BUILDER(Name("Measure").Device(DEVICE_CPU), MeasureOp);
""",
    "check.py": "import tensorflow as tf\nassert int(tf.load_op_library('./measure.so').measure()) == 9\n",
}
MAKE = """
protoc --cpp_out=. note.proto
FLAGS=$(python -c 'import tensorflow as tf; print(*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags())')
g++ -shared -fPIC measure.cc note.pb.cc -o measure.so -lprotobuf $FLAGS
"""

pytestmark = pytest.mark.slow


def test_an_op_computes_in_a_conda_environment_and_fails_the_check_against_pips(farm, tmp_path):
    build = built(farm, {"count.cc": COUNT_INPUTS}, **CONDA)
    library = farm.client.download(build.artifacts[0], tmp_path)

    def check(**fields):
        (report,) = Checker(CheckRequest(tensorflow="2.19.1", **fields), Settings()).check_path(library)
        return causes(report)

    assert evaluate(conda_python(), library, "ops.count_inputs(1.0, 2.0)") == 2
    assert causes(check_in(conda_python().parent.parent, library)) == []
    assert check(distribution="conda-forge", conda_build=build.target.conda_build) == []
    assert check(distribution="tensorflow-cpu") == ["tensorflow-build-mismatch"]


@pytest.mark.parametrize("command", [None, MAKE], ids=["sources", "command"])
def test_an_op_that_calls_protobuf_and_abseil_passes_its_test_and_bundles_neither(farm, tmp_path, command):
    (artifact,) = built(farm, WITH_PROTO, command=command, test_command="python check.py", **CONDA).artifacts

    assert artifact.link_check.test.status == "passed"
    assert evaluate(conda_python(), farm.client.download(artifact, tmp_path), "ops.measure()") == 9


def test_a_projects_own_wheel_requires_tensorflow_and_names_the_build(farm, tmp_path):
    package = {
        "pyproject.toml": '[project]\nname = "counting"\nversion = "1.2"\n[tool.setuptools]\npackages = ["counting"]\n',
        "counting/__init__.py": "import tensorflow as tf\nops = tf.load_op_library(__path__[0] + '/measure.so')\n",
        **{name: WITH_PROTO[name] for name in ("note.proto", "measure.cc")},
    }
    test = "python -c 'import counting; assert int(counting.ops.measure()) == 9'"

    build = built(farm, package, wheel={}, test_command=test, **CONDA)

    version = f"1.2+tf2.19.1.conda{build.target.conda_build.rpartition('_')[2]}"
    with ZipFile(farm.client.download(build.artifacts[0], tmp_path)) as wheel:
        assert b"Requires-Dist: tensorflow==2.19.1" in wheel.read(f"counting-{version}.dist-info/METADATA")
        assert [name for name in wheel.namelist() if ".so" in name] == ["counting/measure.so"]


@pytest.mark.parametrize("version", ["2.15.0", "2.8.0"])
def test_the_layouts_of_older_builds_give_an_op_that_loads(farm, version):
    (artifact,) = built(farm, WITH_PROTO, version, distribution="conda-forge").artifacts

    assert ops_of(artifact) == {"Measure": ["CPU"]}

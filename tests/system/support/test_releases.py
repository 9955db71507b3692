"""The runs behind docs/support.md."""

import pytest

from tests.harness.ops import CORD, RUN_IT, RUNNING_MAX, RUNNING_MAXIMA, built, ops_of, succeeded
from tests.harness.pythons import evaluate, tensorflow_python
from tffarm.errors import InvalidInputError

pytestmark = pytest.mark.slow

COMPUTED = ["1.4.1", "1.15.5", "2.4.4", "2.10.1", "2.15.1", "2.19.1", "2.22.0"]
MINORS = [f"1.{minor}" for minor in range(5, 15)] + [f"2.{minor}" for minor in range(23)]

SHARDED = """
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/util/work_sharder.h"
namespace tf = tensorflow;
REGISTER_OP("ShardedDouble").Input("x: int32").Output("y: int32");
struct ShardedDouble : tf::OpKernel {
  using OpKernel::OpKernel;
  void Compute(tf::OpKernelContext* context) override {
    const tf::Tensor& x = context->input(0);
    tf::Tensor* y = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, x.shape(), &y));
    auto* workers = context->device()->tensorflow_cpu_worker_threads();
    tf::Shard(workers->num_threads, workers->workers, x.NumElements(), 1000000, [&](long long begin, long long end) {
      for (long long i = begin; i < end; ++i) y->flat<int>()(i) = 2 * x.flat<int>()(i);
    });
  }
};
REGISTER_KERNEL_BUILDER(Name("ShardedDouble").Device(tf::DEVICE_CPU), ShardedDouble);
"""


@pytest.mark.parametrize("version", COMPUTED)
def test_ops_compute_in_the_real_wheel(farm, tmp_path, version):
    result = built(farm, {"running_max.cc": RUNNING_MAX, "sharded.cc": SHARDED}, version)
    library = farm.client.download(result.artifacts[0], tmp_path)

    both = f"tf.concat([tf.cast({RUN_IT}, tf.int32), ops.sharded_double([1, 2, 3, 4])], 0)"
    assert evaluate(tensorflow_python(version), library, both) == [*RUNNING_MAXIMA, 2, 4, 6, 8]


@pytest.mark.parametrize("minor", MINORS)
def test_the_newest_patch_of_each_minor_loads_an_op_and_gives_its_framework_library(farm, minor):
    cord = CORD if minor.startswith("2.") and int(minor[2:]) >= 15 else ""

    op = built(farm, {"running_max.cc": RUNNING_MAX + cord}, minor).artifacts[0]
    framework = succeeded(farm.client.build({"tensorflow": minor, "outputs": ["framework"]})).artifacts[0]

    assert list(ops_of(op)) == ["RunningMax"]
    assert framework.link_check.load_test.status == "passed"


@pytest.mark.parametrize(("minor", "load_test"), [("1.12", "not-run"), ("1.13", "not-run"), ("1.14", "passed")])
def test_an_op_links_against_the_gpu_wheels_whose_symbol_table_lld_refuses(farm, minor, load_test):
    """Before 1.14 those wheels load only where CUDA is installed."""
    report = built(farm, {"running_max.cc": RUNNING_MAX}, minor, distribution="tensorflow-gpu").artifacts[0].link_check

    assert (report.unresolved, report.load_test.status) == ([], load_test)


@pytest.mark.parametrize("minor", ["2.12", "2.15", "2.22"])
def test_libtensorflow_is_repacked_from_every_kind_of_wheel_that_has_the_c_api(farm, minor):
    archive = succeeded(farm.client.build({"tensorflow": minor, "outputs": ["archive"]})).artifacts[0]

    assert archive.link_check.load_test.status == "passed"


@pytest.mark.parametrize("fields", [{}, {"command": "cc -shared -fPIC op.c -o op.so"}], ids=["sources", "command"])
def test_an_op_links_a_runtime_library_that_lld_refuses_and_that_lies_beside_the_framework(farm, fields):
    source = "void* TFE_NewContextOptions(void);\nvoid* f(void) { return TFE_NewContextOptions(); }"

    result = succeeded(farm.client.build({"tensorflow": "2.12.1", "sources": {"files": {"op.c": source}}, **fields}))

    report = result.artifacts[0].link_check
    assert "libtensorflow_cc.so.2" in [one.name for one in report.dependencies]
    assert report.load_test.status == "passed"


def test_a_release_imports_without_the_jax_that_has_no_wheel_unless_the_request_names_that(farm):
    request = {"tensorflow": "2.12.1", "sources": {"files": {"op.c": "int op;"}}}
    request |= {"python": "3.8", "test_command": "python -c 'import tensorflow'"}

    assert succeeded(farm.client.build(request)).evidence == "tested"
    with pytest.raises(InvalidInputError, match=r"jax.*no wheel"):
        farm.client.build(request | {"test_requires": ["jax>=0.3.15"]})

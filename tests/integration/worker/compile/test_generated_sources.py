"""`.proto` files in `srcs`, with the real protoc of each release."""

import pytest

from tests.harness.ops import build, built, log_of, unique_c
from tests.harness.pythons import evaluate, tensorflow_python

OPTIONS = 'syntax = "proto3";\nmessage Options { int32 step = 1; }\n'
SIZE = '#include "options.pb.h"\nextern "C" int f() { Options o; o.set_step(1); return o.ByteSizeLong(); }\n'

# Each file is imported or included in another of the ways that projects use, and one is as Windows saves it.
PROJECT = {
    "pkg/protos/config.proto": """\ufeffsyntax = "proto3";\r
package demo;\r
import "step.proto";\r
import "shared/scale.proto";\r
import "google/protobuf/duration.proto";\r
import "tensorflow/core/framework/tensor.proto";\r
message Config { Step step = 1; Scale scale = 2; google.protobuf.Duration wait = 3; tensorflow.TensorProto bias = 4; }\r
""",
    "pkg/protos/step.proto": 'syntax = "proto3"; package demo; message Step { float size = 1; }',
    "vendor/shared/scale.proto": 'syntax = "proto3"; package demo; message Scale { float factor = 1; }',
    "pkg/protos/config.pb.h": "#error made by another protoc\n",
    "pkg/kernels/op.cc": """
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/protobuf.h"
#include "pkg/protos/config.pb.h"
#include "step.pb.h"
using namespace tensorflow;
REGISTER_OP("Configured").Attr("config: string").Output("y: float");
struct ConfiguredOp : OpKernel {
  explicit ConfiguredOp(OpKernelConstruction* c) : OpKernel(c) {
    std::string text;
    OP_REQUIRES_OK(c, c->GetAttr("config", &text));
    OP_REQUIRES(c, protobuf::TextFormat::ParseFromString(text, &config), errors::InvalidArgument("bad config"));
  }
  void Compute(OpKernelContext* c) override {
    Tensor y(DT_FLOAT, TensorShape({}));
    y.scalar<float>()() =
        config.step().size() * config.scale().factor() + config.wait().seconds() + config.bias().float_val(0);
    c->set_output(0, y);
  }
  demo::Config config;
};
REGISTER_KERNEL_BUILDER(Name("Configured").Device(DEVICE_CPU), ConfiguredOp);
""",
}
CONFIG = "step { size: 2 } scale { factor: 3 } wait { seconds: 10 } bias { float_val: 100 }"


def library(*srcs):
    return [{"name": "op", "srcs": list(srcs), "cxx_flags": ["-O0"]}]


@pytest.mark.parametrize(
    "version", ["2.19.1", *(pytest.param(version, marks=pytest.mark.slow) for version in ("2.22.0", "1.15.5"))]
)
def test_an_op_computes_with_messages_of_its_own_of_protobuf_and_of_tensorflow(farm, tmp_path, version):
    result = built(farm, PROJECT, version, libraries=library("pkg/kernels/op.cc", "pkg/protos/config.proto"))

    file = farm.client.download(result.artifacts[0], tmp_path)
    assert evaluate(tensorflow_python(version), file, f"ops.configured(config={CONFIG!r})") == 116
    assert [warning.message for warning in result.warnings] == [
        "op leaves out pkg/protos/config.pb.h: protoc generates it anew."
    ]


def test_a_changed_proto_is_compiled_again_and_an_unchanged_one_is_not(farm):
    def compiled(proto):
        files = {"options.proto": proto, "op.cc": SIZE, "other.c": unique_c()}
        log = log_of(farm, built(farm, files, libraries=library("*.proto", "op.cc", "other.c")))
        return [name for name in ("options.pb.cc", "op.cc") if f"Unchanged: {name}" not in log]

    compiled(OPTIONS)

    assert compiled(OPTIONS) == []
    assert compiled(f"{OPTIONS}message M{unique_c()[22:30]} {{}}") == ["options.pb.cc", "op.cc"]


def test_an_error_names_the_file_by_its_path_and_line(farm):
    files = {"p/a.proto": 'syntax = "proto3";\nimport "b.proto";', "p/b.proto": 'syntax = "proto3";\nmessage {}'}

    failure = build(farm, files, libraries=library("p/a.proto")).failure

    assert failure.kind == "compile"
    assert "p/b.proto:2:9: error: Expected message name." in failure.message


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.4.1", "1.8.0", "1.10.1", "1.13.2", "1.14.0", "2.4.4", "2.20.0"])
def test_each_other_protobuf_has_its_protoc(farm, version):
    result = built(farm, {"options.proto": OPTIONS, "op.cc": SIZE}, version, libraries=library("*.cc", "*.proto"))

    assert result.artifacts[0].link_check.load_test.status == "passed"


@pytest.mark.slow
def test_a_protoc_too_old_to_import_tensorflows_files_says_so(farm):
    result = build(farm, PROJECT, "1.13.2", libraries=library("pkg/protos/config.proto"))

    assert "needs TensorFlow 1.14 or newer" in result.failure.message

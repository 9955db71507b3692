"""Old sources build unedited on real releases, and compute what they used to."""

import pytest

from tests.harness.ops import build, built, call, codes, log_of, ops_of, succeeded, unique_c
from tests.harness.pythons import evaluate, tensorflow_python

slow = pytest.mark.slow

KERNEL = '#include "tensorflow/core/framework/op_kernel.h"\n'

# Each old spelling takes part in the result.
OLD_OP = """
#include "third_party/eigen3/unsupported/Eigen/CXX11/Tensor"
#include "tensorflow/core/kernels/bounds_check.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/framework/type_index.h"
#include "tensorflow/core/public/version.h"
#include "tensorflow/stream_executor/lib/statusor.h"
#if TF_MAJOR_VERSION > 1
#include "tensorflow/core/platform/statusor.h"
#else
using stream_executor::port::StatusOr;
#endif
using namespace tensorflow;

REGISTER_OP("Annotate").Input("x: string").Output("y: string").SetShapeFn([](shape_inference::InferenceContext* c) {
  c->set_output(0, c->input(0));
  return Status::OK();
});

class OldOp : public OpKernel {
 public:
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* c) override LOCKS_EXCLUDED(mutex_) {
    const Tensor& input = c->input(0);
    OP_REQUIRES(c, !IsLegacyScalar(input.shape()) && IsLegacyVector(input.shape()), errors::Internal("no vector"));
    OP_REQUIRES(c, c->device()->tensorflow_gpu_device_info() == nullptr, errors::Internal("a GPU"));
    Tensor* output = nullptr;
    OP_REQUIRES_OK(c, c->allocate_output(0, input.shape(), &output));
    mutex_lock lock(mutex_);
    TTypes<string>::ConstFlat words = input.flat<string>();
    for (int i = 0; FastBoundsCheck(i, words.size()); ++i) {
      const string& word = words(i);
      const Status status(error::NOT_FOUND, word);
      const char* message = status.error_message().c_str();
      const string other(word.size(), '?');
      const string code = std::to_string(StatusOr<int>(static_cast<int>(status.code())).ValueOrDie());
      output->vec<string>()(i) = message + Status::OK().error_message() + code + suffix_;
    }
  }

 private:
  mutex mutex_;
  string suffix_ GUARDED_BY(mutex_) = " in " + std::to_string(TF_MAJOR_VERSION) + "." + TF_STR(TF_MINOR_VERSION);
};
REGISTER_KERNEL_BUILDER(Name("Annotate").Device(DEVICE_CPU), OldOp);
const char* version = TF_VERSION_STRING;
bool are_one_type() { return MakeTypeIndex<int>() == MakeTypeIndex<int32>(); }
"""

NEW_SPELLINGS = """
#include "tensorflow/core/framework/bounds_check.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "xla/stream_executor/device_memory.h"
using namespace tensorflow;
struct Mine { mutex lock; tstring text TF_GUARDED_BY(lock); };
extern "C" int f() { return OkStatus().ok(); }
"""

STREAM = """
#include "tensorflow/core/platform/stream_executor.h"
#include "tensorflow/stream_executor/stream.h"
#include "tensorflow/core/framework/op_kernel.h"
void** gpu(perftools::gputools::Stream* stream) { return stream->implementation()->GpuStreamMemberHack(); }
void** cuda(perftools::gputools::Stream* stream) { return stream->implementation()->CudaStreamMemberHack(); }
"""

XLA_KERNEL = """
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/compiler/tf2xla/xla_op_registry.h"
#include "tensorflow/compiler/xla/client/xla_builder.h"
#include "tensorflow/core/framework/op.h"
using namespace tensorflow;
REGISTER_OP("Twice").Input("x: float").Output("y: float");
struct Twice : XlaOpKernel {
  explicit Twice(OpKernelConstruction* c) : XlaOpKernel(c) {}
  void Compile(XlaOpKernelContext* c) override { c->SetOutput(0, c->Input(0) + c->Input(0)); }
};
REGISTER_XLA_OP(Name("Twice"), Twice);
"""

CUDA_PATHS = """
#define EIGEN_USE_GPU
#include "external/cub_archive/cub/warp/warp_reduce.cuh"
#include "gpu/cub/block/block_reduce.cuh"
#include "third_party/cub/block/block_scan.cuh"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/util/cuda_kernel_helper.h"
__global__ void sum(int n, float* x) {
  __shared__ cub::BlockReduce<float, 32>::TempStorage storage;
  CUDA_1D_KERNEL_LOOP(i, n) x[i] = cub::BlockReduce<float, 32>(storage).Sum(x[i]);
}
tensorflow::Status run(tensorflow::OpKernelContext* c, float* x) {
  sum<<<1, 32, 0, tensorflow::GetCudaStream(c)>>>(32, x);
  return tensorflow::Status::OK();
}
"""


def note_of(result):
    return next((warning for warning in result.warnings if warning.code == "compatibility-supplied"), None)


@pytest.mark.parametrize("version", ["2.19.1", *(pytest.param(v, marks=slow) for v in ("2.10.1", "2.15.1", "2.22.0"))])
def test_an_op_of_2018_computes(farm, tmp_path, version):
    library = farm.client.download(built(farm, {"old.cc": OLD_OP}, version).artifacts[0], tmp_path)
    words = ["short", "", "too long for a tstring to hold in place" * 2]
    as_bytes = f"tf.io.decode_raw(tf.strings.reduce_join(ops.annotate({words})), 'uint8')"

    lines = evaluate(tensorflow_python(version), library, as_bytes)

    assert bytes(lines).decode() == "".join(f"{word}5 in {version.rpartition('.')[0]}" for word in words)


@slow
@pytest.mark.parametrize("version", ["1.13.2", "2.6", "2.11", "2.12", "2.13", "2.16", "2.20"])
def test_an_op_of_2018_loads_on_each_side_of_each_change(farm, version):
    result = built(farm, {"old.cc": OLD_OP}, version)

    assert ops_of(result.artifacts[0]) == {"Annotate": ["CPU"]}
    assert bool(note_of(result)) == (version != "1.13.2")


@slow
@pytest.mark.parametrize(
    "fields",
    [{"compiler": "gcc"}, {"libraries": [{"name": "old", "srcs": ["old.cc"], "cxx_flags": ["-UNDEBUG", "-O0"]}]}],
    ids=["gcc", "asserts"],
)
def test_shims_reach_gcc_and_files_without_ndebug(farm, fields):
    assert ops_of(built(farm, {"old.cc": OLD_OP}, **fields).artifacts[0]) == {"Annotate": ["CPU"]}


@slow
def test_new_spellings_build_on_an_old_release(farm):
    result = built(farm, {"op.cc": NEW_SPELLINGS}, "1.13.2")

    assert all(name in note_of(result).message for name in ("OkStatus()", "tstring", "TF_GUARDED_BY", "xla/"))


@slow
@pytest.mark.parametrize("version", ["2.20", "2.22"])
def test_a_version_guard_takes_the_branch_of_its_release(farm, version):
    guard = f"""
    #include "tensorflow/core/public/version.h"
    #if TF_MAJOR_VERSION != 2 || TF_MINOR_VERSION != {version[2:]}
    #error
    #endif
    """

    assert "TF_MINOR_VERSION (op.cc:3)" in note_of(built(farm, {"op.cc": guard}, version)).message


@slow
@pytest.mark.parametrize("version", ["2.15.1", "2.16", "2.17", "2.19.1", "2.22"])
def test_stream_executor_builds_without_cuda_under_its_old_names(farm, version):
    assert "CudaStreamMemberHack" in note_of(built(farm, {"op.cc": STREAM}, version)).message


@slow
@pytest.mark.parametrize("version", ["2.19.1", "2.22"])
def test_a_matrix_product_on_a_stream_still_links(farm, version):
    source = """
    #include "tensorflow/core/platform/stream_executor.h"
    namespace se = stream_executor;
    bool square(se::Stream* stream, se::DeviceMemory<float> a, se::DeviceMemory<float> c) {
      const auto plain = se::blas::Transpose::kNoTranspose;
      return stream->ThenBlasGemm(plain, plain, 3, 3, 3, 1.0f, a, 3, a, 3, 0.0f, &c, 3).ok();
    }
    """

    assert "ThenBlasGemm() (op.cc:6)" in note_of(built(farm, {"op.cc": source}, version)).message


@slow
def test_an_xla_kernel_computes_under_jit_compile(farm, tmp_path):
    library = farm.client.download(built(farm, {"twice.cc": XLA_KERNEL}).artifacts[0], tmp_path)

    compiled = "tf.function(ops.twice, jit_compile=True)(tf.constant([1.0, 2.5]))"
    assert evaluate(tensorflow_python("2.19.1"), library, compiled) == [2, 5]


@slow
@pytest.mark.parametrize("compiler", ["nvcc", "clang"])
def test_cuda_sources_find_cub_and_the_kernel_helper_by_their_old_paths(farm, compiler):
    fields = {"cuda": "12.4", "gpu_architectures": ["sm_80"], "cuda_compiler": compiler}

    result = built(farm, {"sum.cu": CUDA_PATHS}, **fields)

    assert result.artifacts[0].link_check.gpu_code.cubin == ["sm_80"]


def test_a_cached_object_still_gets_its_note_and_a_simple_op_no_llvm(farm):
    files = {"op.cc": f'#include "third_party/eigen3/Eigen/Core"\nnamespace mine {{ {unique_c()} }}'}
    built(farm, files | {"other.c": unique_c()})

    result = built(farm, files | {"other.c": unique_c()})

    assert "Unchanged: op.cc" in log_of(farm, result)
    assert "with Eigen/Core" in note_of(result).fix
    assert not any("llvm" in name for name in result.provenance.inputs)


@slow
def test_old_sources_gain_by_precompiled_headers_too(farm):
    source = f"{KERNEL}auto ok = tensorflow::Status::OK();\n"

    logs = [log_of(farm, built(farm, {"op.cc": source + unique_c()})) for _ in range(2)]

    assert "with a precompiled header" in logs[-1]


def test_a_project_with_its_own_workarounds_is_left_alone(farm, tmp_path):
    source = """
    #include "tensorflow/core/platform/thread_annotations.h"
    #ifndef GUARDED_BY
    #define GUARDED_BY(lock) = 7
    #endif
    #if __has_include("tensorflow/core/kernels/bounds_check.h")
    #include "tensorflow/core/kernels/bounds_check.h"
    #error
    #endif
    int number GUARDED_BY(nothing);
    extern "C" int f() { return number; }
    """

    result = built(farm, {"op.cc": source})

    assert note_of(result) is None
    assert call(farm.client.download(result.artifacts[0], tmp_path)) == 7


@slow
def test_no_code_can_take_a_string_tensors_memory_for_std_strings(farm):
    source = f"{KERNEL}std::string* first(tensorflow::Tensor& t) {{ return t.flat<std::string>().data(); }}"

    (finding,) = build(farm, {"op.cc": source}).failure.findings

    assert "with `tstring`" in finding.fix


@slow
@pytest.mark.parametrize("compiler", ["clang", "gcc"])
def test_no_function_can_return_a_reference_to_a_copy_of_a_string(farm, compiler):
    source = """#include "tensorflow/core/framework/tensor.h"
    const std::string& text(const tensorflow::Tensor& t) { return t.scalar<std::string>()(); }"""

    failure = build(farm, {"op.cc": source}, compiler=compiler).failure

    assert [(one.line, "temporary" in one.message) for one in failure.diagnostics if one.severity == "error"] == [
        (2, True)
    ]


def test_every_files_errors_are_reported_with_what_replaced_the_removed_class(farm):
    files = {
        "a.cc": "namespace tensorflow {}\ntensorflow::PersistentTensor kept;\n",
        "b.cc": "struct T { template <class U> U* flat(); };\n"
        "template <class U> struct B { T t; };\n"
        "template <class U> struct P : B<U> { U* f() { return this->t.flat<U>(); } };",
    }

    failure = build(farm, files, libraries=[{"name": "op", "srcs": ["*.cc"]}]).failure

    assert [(one.file, one.line, one.severity) for one in failure.diagnostics] == [
        ("a.cc", 2, "error"),
        ("b.cc", 3, "error"),
    ]
    assert all(diagnostic.message in failure.message for diagnostic in failure.diagnostics)
    assert codes(failure.findings) == ["tensorflow-api-changed", "needs-gcc"]
    assert "2.6" in failure.findings[0].message
    assert 'compiler = "gcc"' in failure.findings[1].fix


@slow
def test_a_part_of_abseil_that_the_wheel_does_not_export_is_named_with_its_package(farm):
    source = '#include "absl/random/random.h"\nlong dice() { absl::BitGen g; return absl::Uniform(g, 1, 7); }'

    (finding,) = build(farm, {"dice.cc": source}).failure.findings

    assert "It is Abseil's" in finding.message
    assert '"libabseil 20230802.*"' in finding.fix


@slow
@pytest.mark.parametrize("version", ["1.13.2", "2.19.1"])
def test_the_name_of_a_test_op_is_only_a_warning_in_every_release(farm, version):
    result = built(farm, {"op.cc": '#include "tensorflow/core/framework/op.h"\nREGISTER_OP("Old");'}, version)

    assert ("op-name-taken", "warning") in [(warning.code, warning.severity) for warning in result.warnings]


@slow
@pytest.mark.parametrize("fields", [{}, {"command": "nvcc -shared -o sum.so sum.cu"}], ids=["sources", "command"])
def test_warp_functions_without_a_mask_are_compiled_from_pascals_ptx(farm, fields):
    source = "__global__ void sum(float* x) { if (__any(*x > 0)) *x += __shfl_down(*x, 1); }"

    result = built(farm, {"sum.cu": source}, cuda="12.4", gpu_architectures=["sm_80"], **fields)

    code = result.artifacts[0].link_check.gpu_code
    assert (code.cubin, code.ptx) == (["sm_80"], ["compute_60"])


WORKSPACE = """
[cc_binary(name = name + ".so", srcs = [name + ".cc"], linkshared = True,
           deps = ["@local_config_tf//:libtensorflow_framework", "@local_config_tf//:tf_header_lib"]) for name in NAMES]
"""


@slow
@pytest.mark.parametrize("kind", ["bazel", "command"])
def test_a_projects_own_build_gets_shims_and_reports_every_files_errors(farm, kind):
    def attempt(sources):
        build_files = {
            "BUILD": WORKSPACE.replace("NAMES", str(list(sources))),
            "Makefile": f"all: {'.so '.join(sources)}.so\n%.so: %.cc\n\tg++ -shared $< -o $@ -ltensorflow_framework\n",
        }
        fields = {"kind": "bazel"} if kind == "bazel" else {"command": "make"}
        return build(farm, {f"{name}.cc": text for name, text in sources.items()} | build_files, **fields)

    old = '#include "tensorflow/core/lib/core/status.h"\nbool f() { return tensorflow::Status::OK().ok(); }'

    assert "Status::OK() (old.cc:2)" in note_of(succeeded(attempt({"old": old}))).message
    diagnostics = attempt(dict.fromkeys("abcde", "int i = ;")).failure.diagnostics
    assert sorted((one.file, one.line) for one in diagnostics) == [(f"{name}.cc", 1) for name in "abcde"]

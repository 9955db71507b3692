// Scale: multiplies a tensor by a constant, on the CPU and, in a CUDA build, on the GPU.
#define EIGEN_USE_THREADS
#if GOOGLE_CUDA
#define EIGEN_USE_GPU
#endif

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf = tensorflow;

REGISTER_OP("Scale")
    .Input("values: float")
    .Attr("factor: float")
    .Output("scaled: float")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

void LaunchScale(const Eigen::ThreadPoolDevice&, int size, const float* in, float factor, float* out) {
  for (int i = 0; i < size; ++i) out[i] = in[i] * factor;
}

#if GOOGLE_CUDA
void LaunchScale(const Eigen::GpuDevice& device, int size, const float* in, float factor, float* out);
#endif

template <typename Device>
class ScaleOp : public tf::OpKernel {
 public:
  explicit ScaleOp(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("factor", &factor_));
  }

  void Compute(tf::OpKernelContext* context) override {
    const tf::Tensor& values = context->input(0);
    tf::Tensor* scaled = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, values.shape(), &scaled));
    if (values.NumElements() == 0) return;
    LaunchScale(context->eigen_device<Device>(), static_cast<int>(values.NumElements()),
                values.flat<float>().data(), factor_, scaled->flat<float>().data());
  }

 private:
  float factor_;
};

REGISTER_KERNEL_BUILDER(Name("Scale").Device(tf::DEVICE_CPU), ScaleOp<Eigen::ThreadPoolDevice>);
#if GOOGLE_CUDA
REGISTER_KERNEL_BUILDER(Name("Scale").Device(tf::DEVICE_GPU), ScaleOp<Eigen::GpuDevice>);
#endif

// Negated: a tensor with its signs flipped, on the CPU and, in a CUDA build, on the GPU.
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf = tensorflow;

REGISTER_OP("Negated").Input("values: float").Output("negated: float");

void Negate(const Eigen::GpuDevice& device, int size, const float* in, float* out);

void Negate(const Eigen::ThreadPoolDevice&, int size, const float* in, float* out) {
  for (int i = 0; i < size; ++i) out[i] = -in[i];
}

template <typename Device>
struct NegatedOp : tf::OpKernel {
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    tf::Tensor* result = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, context->input(0).shape(), &result));
    if (int size = result->NumElements()) {
      Negate(context->eigen_device<Device>(), size, context->input(0).flat<float>().data(),
             result->flat<float>().data());
    }
  }
};

REGISTER_KERNEL_BUILDER(Name("Negated").Device(tf::DEVICE_CPU), NegatedOp<Eigen::ThreadPoolDevice>);
#if GOOGLE_CUDA
REGISTER_KERNEL_BUILDER(Name("Negated").Device(tf::DEVICE_GPU), NegatedOp<Eigen::GpuDevice>);
#endif

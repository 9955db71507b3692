// Differences: each element of a vector, less the one before it.
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf = tensorflow;

REGISTER_OP("Differences").Input("values: float").Output("differences: float");

class DifferencesOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    const tf::Tensor& values = context->input(0);
    tf::Tensor* differences = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, values.shape(), &differences));
    auto in = values.flat<float>();
    auto out = differences->flat<float>();
    for (Eigen::Index i = 0; i < in.size(); ++i) out(i) = in(i) - (i ? in(i - 1) : 0);
  }
};

REGISTER_KERNEL_BUILDER(Name("Differences").Device(tf::DEVICE_CPU), DifferencesOp);

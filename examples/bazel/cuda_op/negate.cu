#define EIGEN_USE_GPU
#include "tensorflow/core/util/gpu_kernel_helper.h"

__global__ void NegateKernel(int size, const float* in, float* out) {
  for (int i : tensorflow::GpuGridRangeX(size)) out[i] = -in[i];
}

void Negate(const Eigen::GpuDevice& device, int size, const float* in, float* out) {
  auto config = tensorflow::GetGpuLaunchConfig(size, device);
  NegateKernel<<<config.block_count, config.thread_per_block, 0, device.stream()>>>(size, in, out);
}

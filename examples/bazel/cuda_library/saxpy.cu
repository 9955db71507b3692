#include <algorithm>

#include "saxpy.h"

__global__ void SaxpyKernel(int size, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) y[i] += a * x[i];
}

bool Saxpy(float a, const std::vector<float>& x, std::vector<float>& y) {
  int size = x.size();
  float* shared = nullptr;
  bool on_gpu = size && cudaMallocManaged(&shared, 2 * size * sizeof(float)) == cudaSuccess;
  if (on_gpu) {
    std::copy(y.begin(), y.end(), std::copy(x.begin(), x.end(), shared));
    SaxpyKernel<<<(size + 255) / 256, 256>>>(size, a, shared, shared + size);
    on_gpu = cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess;
    if (on_gpu) std::copy_n(shared + size, size, y.begin());
    cudaFree(shared);
  }
  for (int i = 0; !on_gpu && i < size; ++i) y[i] += a * x[i];
  return on_gpu;
}

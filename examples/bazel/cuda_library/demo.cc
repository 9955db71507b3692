#include <iostream>

#include "saxpy.h"

int main() {
  std::vector<float> y = {10, 20, 30};
  bool on_gpu = Saxpy(2, {1, 2, 3}, y);
  for (float value : y) std::cout << value << ' ';
  std::cout << (on_gpu ? "on the GPU" : "on the CPU") << '\n';
}

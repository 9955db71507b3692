#include "saxpy.h"

int main() {
  std::vector<float> y = {1, 1};
  Saxpy(3, {2, -1}, y);
  return y == std::vector<float>{7, -2} ? 0 : 1;
}

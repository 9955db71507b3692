#pragma once
#include <vector>

// y += a * x, on the GPU if the machine has one. Returns whether it had.
bool Saxpy(float a, const std::vector<float>& x, std::vector<float>& y);

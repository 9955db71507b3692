#include "tensorflow/mini.h"

namespace tensorflow {
struct OpKernel {
  virtual ~OpKernel();
};
OpKernel::~OpKernel() = default;
}  // namespace tensorflow

std::string& mini::OpList() {
  static std::string list;
  return list;
}

bool mini::RegisterOp(std::string_view name) {
  OpList() += {'\n', char(name.size() + 2), '\n', char(name.size())};
  OpList() += name;
  return true;
}

extern "C" std::string* TF_NewStatus() { return new std::string; }

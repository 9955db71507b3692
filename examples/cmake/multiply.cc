// Multiplies two matrices through the C++ API.

#include <iostream>
#include <memory>
#include <vector>

#include "tensorflow/cc/ops/const_op.h"
#include "tensorflow/cc/ops/math_ops.h"
#include "tensorflow/core/public/session.h"

namespace tf = tensorflow;

int main() {
  tf::Scope scope = tf::Scope::NewRootScope();
  auto left = tf::ops::Const(scope, {{1.f, 2.f}, {3.f, 4.f}});
  auto right = tf::ops::Const(scope, {{5.f}, {6.f}});
  tf::ops::MatMul(scope.WithOpName("product"), left, right);

  tf::GraphDef graph;
  std::unique_ptr<tf::Session> session(tf::NewSession({}));
  std::vector<tf::Tensor> outputs;
  auto status = scope.ToGraphDef(&graph);
  if (status.ok()) status = session->Create(graph);
  if (status.ok()) status = session->Run({}, {"product"}, {}, &outputs);
  if (!status.ok()) {
    std::cerr << status.ToString() << '\n';
    return 1;
  }
  std::cout << outputs[0].SummarizeValue(2) << '\n';
}

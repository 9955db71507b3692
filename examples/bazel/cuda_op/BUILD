load("@local_config_cuda//cuda:build_defs.bzl", "cuda_library")

cuda_library(
    name = "kernel",
    srcs = ["negate.cu"],
    deps = ["@local_config_tf//:tf_header_lib"],
)

cc_binary(
    name = "negate.so",
    srcs = ["negate_op.cc"],
    linkshared = True,
    deps = [
        ":kernel",
        "@local_config_tf//:libtensorflow_framework",
        "@local_config_tf//:tf_header_lib",
    ],
)

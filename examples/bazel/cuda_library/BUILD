load("@local_config_cuda//cuda:build_defs.bzl", "cuda_library")

cuda_library(
    name = "saxpy",
    srcs = ["saxpy.cu"],
    hdrs = ["saxpy.h"],
    nvcc_flags = ["--use_fast_math"],
    alwayslink = True,
)

cc_binary(
    name = "libsaxpy.so",
    linkshared = True,
    deps = [":saxpy"],
)

cc_binary(
    name = "demo",
    srcs = ["demo.cc"],
    deps = [":saxpy"],
)

cc_test(
    name = "saxpy_test",
    srcs = ["saxpy_test.cc"],
    deps = [":saxpy"],
)

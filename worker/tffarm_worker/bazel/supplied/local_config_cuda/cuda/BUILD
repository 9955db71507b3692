# Every file of a CUDA build sees the toolkit's headers, and links its runtime if it uses that.
load(":build_defs.bzl", "if_cuda")

package(default_visibility = ["//visibility:public"])

[cc_library(name = name) for name in ["cuda_headers", "cuda_libs", "cuda_runtime", "cudart", "cudart_static"]]

[
    cc_library(
        name = name,
        linkopts = if_cuda(["-l" + name.replace("_driver", "")]),
    )
    for name in ["cublas", "cublasLt", "cuda_driver", "cudnn", "cufft", "curand", "cusolver", "cusparse"]
]

[
    config_setting(
        name = "using_" + compiler,
        define_values = {"using_cuda_" + compiler: "true"},
    )
    for compiler in ["clang", "nvcc"]
]

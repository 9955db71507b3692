# Every file of a CUDA build sees the toolkit's headers, and links its runtime if it uses that.
load("@tffarm//:cc.bzl", "cc_library")
load(":build_defs.bzl", "if_cuda")

package(default_visibility = ["//visibility:public"])

[cc_library(name = name) for name in ["cuda_libs", "cuda_runtime", "cudart", "cudart_static"]]

[cc_library(name = name) for name in ["cudnn_header", "cupti_dsos", "libdevice_root"]]

[
    cc_library(name = name + "_headers")
    for name in ["cublas", "cuda", "cufft", "cupti", "curand", "cusolver", "cusparse"]
]

[filegroup(name = name) for name in ["cublas-include", "cuda-extras", "cuda-include", "cuda-nvvm", "cudnn-include"]]

[
    cc_library(
        name = name,
        linkopts = if_cuda(["-l" + name.replace("_driver", "")]),
    )
    for name in ["cublas", "cublasLt", "cuda_driver", "cudnn", "cufft", "curand", "cusolver", "cusparse"]
]

cc_library(
    name = "cuda",
    deps = [":cublas", ":cudnn", ":cufft", ":curand"],
)

[
    config_setting(
        name = "using_" + compiler,
        define_values = {"using_cuda_" + compiler: "true"},
    )
    for compiler in ["clang", "nvcc"]
]

# The farm builds for Linux with nvcc, so none of these holds.
[
    config_setting(
        name = name,
        define_values = {"tffarm_never": name},
    )
    for name in ["darwin", "freebsd", "using_clang_opt"]
]

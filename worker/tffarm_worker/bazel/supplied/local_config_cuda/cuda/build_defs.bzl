"""CUDA sources, under the names that TensorFlow's own rules have."""

load("@tffarm//:cc.bzl", "cc_library")
load("@tffarm//:farm.bzl", "GPU_ARCHITECTURES", "HAS_CUDA")

def if_cuda(if_true, if_false = []):
    return if_true if HAS_CUDA else if_false

if_cuda_exec = if_cuda

def if_cuda_is_configured(x, no_cuda = []):
    return if_cuda(x, no_cuda)

def if_cuda_clang(if_true, if_false = []):
    return if_false

if_cuda_clang_opt = if_cuda_clang

def cuda_gpu_architectures():
    return GPU_ARCHITECTURES

def cuda_is_configured():
    return HAS_CUDA

def cuda_default_copts():
    return if_cuda(["-x", "cuda"])

def cuda_library(name, srcs = [], copts = [], nvcc_flags = [], **attributes):
    """A cc_library whose `srcs` nvcc compiles. A CPU build leaves them out, so one BUILD file serves both."""
    cc_library(
        name = name,
        srcs = if_cuda(srcs),
        copts = cuda_default_copts() + ["-nvcc_flag=" + flag for flag in nvcc_flags] + copts,
        **attributes
    )

def cuda_header_library(name, hdrs, include_prefix = None, strip_include_prefix = None, deps = [], **attributes):
    """Headers that are found both under `include_prefix` and through `includes`."""
    prefixed = name + "_virtual"
    cc_library(
        name = prefixed,
        hdrs = hdrs,
        include_prefix = include_prefix,
        strip_include_prefix = strip_include_prefix,
        deps = deps,
    )
    cc_library(name = name, textual_hdrs = hdrs, deps = [prefixed] + deps, **attributes)

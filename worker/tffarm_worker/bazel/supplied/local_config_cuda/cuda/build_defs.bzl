"""CUDA sources, under the names that TensorFlow's own rules have."""

load("@tffarm//:farm.bzl", "HAS_CUDA")

def if_cuda(if_true, if_false = []):
    return if_true if HAS_CUDA else if_false

if_cuda_is_configured = if_cuda

def cuda_is_configured():
    return HAS_CUDA

def cuda_default_copts():
    return if_cuda(["-x", "cuda"])

def cuda_library(name, srcs = [], copts = [], nvcc_flags = [], **attributes):
    """A cc_library whose `srcs` nvcc compiles. A CPU build leaves them out, so one BUILD file serves both."""
    native.cc_library(
        name = name,
        srcs = if_cuda(srcs),
        copts = cuda_default_copts() + ["-nvcc_flag=" + flag for flag in nvcc_flags] + copts,
        **attributes
    )

"""All that Bazel 7's own toolchains load of Skylib."""

def bzl_library(name, srcs = [], deps = [], **attributes):
    native.filegroup(name = name, srcs = srcs + deps, **attributes)

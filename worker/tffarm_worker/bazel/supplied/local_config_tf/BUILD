# The compiler driver turns this define and this -l into the release's own flags and libraries.
load("@tffarm//:cc.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "tf_header_lib",
    defines = ["TFFARM_TENSORFLOW"],
)

cc_library(
    name = "libtensorflow_framework",
    linkopts = ["-ltensorflow_framework"],
)

filegroup(name = "tf_header_include")

exports_files(glob(["libtensorflow_framework.so*"]))

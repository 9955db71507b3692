# The compiler driver turns this define and this -l into the release's own flags and libraries.
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "tf_header_lib",
    defines = ["TFFARM_TENSORFLOW"],
)

cc_library(
    name = "libtensorflow_framework",
    linkopts = ["-ltensorflow_framework"],
)

cc_binary(
    name = "differences.so",
    srcs = ["differences.cc"],
    linkshared = True,
    deps = [
        "@local_config_tf//:libtensorflow_framework",
        "@local_config_tf//:tf_header_lib",
    ],
)

cc_binary(
    name = "libtensorflow_jni.so",
    srcs = [
        "jni.cc",
        "//tensorflow:libtensorflow_framework.so.2",
    ],
    linkshared = True,
)

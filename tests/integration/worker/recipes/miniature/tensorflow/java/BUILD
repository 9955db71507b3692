load("//tensorflow:libraries.bzl", "PACKAGE")

cc_binary(
    name = "libtensorflow_jni.so",
    srcs = [
        "jni.cc",
        PACKAGE + ":libtensorflow_framework.so.2",
    ],
    linkshared = True,
)

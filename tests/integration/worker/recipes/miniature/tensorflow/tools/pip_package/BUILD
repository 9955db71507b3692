load("@settings//:settings.bzl", "HERMETIC_PYTHON_VERSION", "ML_WHEEL_TYPE")
load("//tensorflow:libraries.bzl", "PACKAGE")

genrule(
    name = "wheel",
    srcs = [
        "pack.py",
        "//tensorflow:mini.h",
        PACKAGE + ":libtensorflow_cc.so.2",
        PACKAGE + ":libtensorflow_framework.so.2",
    ],
    outs = ["wheel_house"],
    cmd = "PYTHONPATH=$(location @packer//:files) python3 $(SRCS) $@ %s %s" % (HERMETIC_PYTHON_VERSION, ML_WHEEL_TYPE),
    tools = ["@packer//:files"],
)

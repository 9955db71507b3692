load("@settings//:settings.bzl", "USE_PYWRAP_RULES")

PACKAGE = "//tensorflow/python" if USE_PYWRAP_RULES else "//tensorflow"

def libraries(monolithic):
    runtime, framework = ["//tensorflow:c_api.cc"], ["//tensorflow:framework.cc", "//tensorflow:gpu_code"]
    sources = {
        "libtensorflow_framework": framework,
        "libtensorflow_cc": runtime + ["//tensorflow:gpu_code", ":libtensorflow_framework.so.2"],
    }
    if monolithic:
        sources["libtensorflow"] = runtime + framework
    for stem, srcs in sources.items():
        native.cc_binary(
            name = stem + ".so.2",
            srcs = srcs + ["//tensorflow:mini.h"],
            additional_linker_inputs = ["//tensorflow:exports.lds"],
            linkopts = [
                "-Wl,--version-script,$(location //tensorflow:exports.lds)",
                "-Wl,-soname,%s.so.2" % stem,
                "-Wl,-rpath,$$ORIGIN",
                "-ldl",
            ],
            linkshared = True,
            deps = ["//tensorflow:greeting"],
        )
        if not USE_PYWRAP_RULES:
            native.genrule(name = stem + "_link", srcs = [stem + ".so.2"], outs = [stem + ".so"], cmd = "ln -s $$(basename $<) $@")

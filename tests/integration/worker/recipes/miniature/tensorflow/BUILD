package(default_visibility = ["//visibility:public"])

exports_files(["mini.h"])

[
    cc_binary(
        name = name,
        srcs = srcs + ["mini.h"],
        additional_linker_inputs = ["exports.lds"],
        linkopts = ["-Wl,--version-script,$(location exports.lds)", "-Wl,-soname," + name, "-ldl"],
        linkshared = True,
    )
    for name, srcs in {
        "libtensorflow_framework.so.2": ["framework.cc"],
        "libtensorflow_cc.so.2": ["c_api.cc", ":libtensorflow_framework.so.2"],
        "libtensorflow.so.2": ["c_api.cc", "framework.cc"],
    }.items()
]

[
    genrule(
        name = stem + "_link",
        srcs = [stem + ".so.2"],
        outs = [stem + ".so"],
        cmd = "ln -s $$(basename $<) $@",
    )
    for stem in ["libtensorflow", "libtensorflow_cc", "libtensorflow_framework"]
]

genrule(
    name = "install_headers",
    srcs = ["mini.h"],
    outs = ["include"],
    cmd = "mkdir -p $@/tensorflow && cp $< $@/tensorflow",
)

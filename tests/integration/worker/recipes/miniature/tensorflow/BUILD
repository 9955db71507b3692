load("@cuda_redist_json//:versions.bzl", "VERSIONS")
load("@settings//:settings.bzl", "HERMETIC_CUDA_COMPUTE_CAPABILITIES", "USE_PYWRAP_RULES")
load(":libraries.bzl", "libraries")

package(default_visibility = ["//visibility:public"])

exports_files(["c_api.cc", "exports.lds", "framework.cc", "mini.h"])

genrule(
    name = "version",
    srcs = ["@greeting//:files"],
    outs = ["version.cc"],
    cmd = """$(location @prebuilt//:files) < $< | perl -ne 'print qq(const char* GREETING = "$$_%s";)' > $@""" % "".join([" " + one for one in VERSIONS]),
    tools = ["@prebuilt//:files"],
)

genrule(
    name = "gpu_code",
    srcs = ["gpu_code.py"],
    outs = ["gpu_code.s"],
    cmd = "python3 $< '%s' > $@" % HERMETIC_CUDA_COMPUTE_CAPABILITIES,
)

cc_library(
    name = "greeting",
    srcs = ["version.cc"],
    linkstatic = True,
)

# With pywrap, the libraries are in the package of the Python extensions, and there is no monolithic one.
None if USE_PYWRAP_RULES else libraries(monolithic = True)

genrule(
    name = "install_headers",
    srcs = ["mini.h"],
    outs = ["include"],
    cmd = "mkdir -p $@/tensorflow && cp $< $@/tensorflow",
)

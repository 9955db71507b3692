"""What workspaces that began as TensorFlow's custom-op template or as Addons take for granted, in real Bazel."""

import subprocess

import pytest

from tests.harness.ops import succeeded
from tests.harness.web import sha256, tar_gz
from tests.harness.workspaces import build

CALLS_TENSORFLOWS_MACROS = """
load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
http_archive(name = "org_tensorflow", url = "{url}", sha256 = "{sha256}")
load("@org_tensorflow//tensorflow:workspace3.bzl", "tf_workspace3")
tf_workspace3()
"""
CONFIGURED = """
load("@local_config_cuda//cuda:build_defs.bzl", "cuda_header_library", "if_cuda_is_configured")
load("@local_config_tf//:build_defs.bzl", "CPLUSPLUS_VERSION", "DTF_VERSION_INTEGER", "FOR_TF_SERVING",
    "TF_CXX_STANDARD")
CUDA = "@local_config_cuda//cuda:"
config_setting(name = "linux", constraint_values = ["@bazel_tools//platforms:linux"])
genrule(
    name = "as_on_any_linux",
    outs = ["empty.h"],
    cmd = "cp /bin/true tool && chmod +w tool && patchelf --remove-rpath tool && " +
        "patchelf --add-needed libgcc_s.so.1 --add-needed libcrypt.so.1 tool && ./tool && " +
        "/usr/bin/ar --version && /usr/bin/python3 -V && /usr/bin/perl -e 1 > $@",
)
cuda_header_library(name = "prefixed", hdrs = ["empty.h"], include_prefix = "gpus")
[
    cc_binary(
        name = name,
        srcs = select({":linux": ["main.c++"]}),
        copts = [standard, DTF_VERSION_INTEGER, "-DSERVING=" + FOR_TF_SERVING] + if_cuda_is_configured(["-x cuda"]),
        linkopts = select({
            CUDA + "darwin": ["-no"], CUDA + "freebsd": ["-no"], CUDA + "using_clang_opt": ["-no"],
            "//conditions:default": [],
        }),
        data = ["@local_config_tf//:libtensorflow_framework.so", "@local_config_tf//:tf_header_include"],
        deps = [":prefixed", "@cub_archive//:cub"] + [CUDA + one for one in ["cuda", "cudnn_header", "cupti_headers"]],
    )
    for name, standard in {
        "flag": CPLUSPLUS_VERSION, "repeated": "-std=" + CPLUSPLUS_VERSION, "value": "-std=" + TF_CXX_STANDARD,
    }.items()
]
"""
PRINTS_ITS_SETTINGS = """#include <stdio.h>
#include "gpus/empty.h"
int main() { printf("%ld %d %d", __cplusplus, TF_VERSION_INTEGER, SERVING); }
"""


def outputs_of(farm, result, folder):
    files = {artifact.name: farm.client.download(artifact, folder) for artifact in succeeded(result).artifacts}
    return {name: subprocess.check_output([file], text=True) for name, file in files.items() if ".so" not in name}


def test_a_project_gets_what_its_configure_rules_gave_it_and_no_source_of_tensorflow(farm, web, tmp_path):
    files = {
        "WORKSPACE": CALLS_TENSORFLOWS_MACROS.format(url=web.add("/unused.tar.gz", b""), sha256=sha256(b"")),
        "BUILD": CONFIGURED,
        "main.c++": PRINTS_ITS_SETTINGS,
    }
    outputs = outputs_of(farm, build(farm, files), tmp_path)
    assert outputs == dict.fromkeys(["flag", "repeated", "value"], "201703 2191 0")


@pytest.mark.slow
def test_tensorflows_source_is_downloaded_once_a_target_needs_what_its_macros_declare(online, web, tmp_path):
    rule = "cc_library(name = 'n', defines = ['N=7'], visibility = ['//visibility:public'])"
    macro = f'def _n(ctx):\n    ctx.file("BUILD", "{rule}")\nn = repository_rule(_n)\n'
    macro += 'def tf_workspace3():\n    n(name = "n")\n'
    source = tar_gz({"tensorflow/BUILD": "", "tensorflow/workspace3.bzl": macro})
    files = {
        "WORKSPACE": CALLS_TENSORFLOWS_MACROS.format(url=web.add("/tensorflow.tar.gz", source), sha256=sha256(source)),
        "BUILD": 'cc_binary(name = "without", srcs = ["main.c"], defines = ["N=1"])\n'
        'cc_binary(name = "with", srcs = ["main.c"], deps = ["@n"])',
        "main.c": '#include <stdio.h>\nint main() { printf("%d", N); }',
    }
    assert outputs_of(online, build(online, files, targets=["//:without"]), tmp_path) == {"without": "1"}
    assert "/tensorflow.tar.gz" not in web.requested
    assert outputs_of(online, build(online, files, targets=["//:with"]), tmp_path) == {"with": "7"}


@pytest.mark.slow
def test_outputs_of_one_file_name_are_all_delivered_and_reach_the_test_command(farm, tmp_path):
    files = {"only/BUILD": 'cc_binary(name = "one", srcs = ["m.c"])', "only/m.c": "int main() {}"}
    for name in "ab":
        files[f"{name}/BUILD"] = 'cc_binary(name = "bin/say", srcs = ["m.c"])'
        files[f"{name}/m.c"] = f'#include <stdio.h>\nint main() {{ printf("{name}"); }}'
    result = build(farm, files, test_command='test "$(a/bin/say)$(b/bin/say)$(only/one)" = ab')
    assert outputs_of(farm, result, tmp_path) == {"a/bin/say": "a", "b/bin/say": "b", "one": ""}
    assert result.evidence == "tested"

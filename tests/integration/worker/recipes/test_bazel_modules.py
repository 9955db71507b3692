"""Workspaces with a MODULE.bazel, in real Bazel, offline and with a registry on loopback."""

import base64
import hashlib
import json
import subprocess

import pytest

from tests.harness.farms import EXAMPLES
from tests.harness.ops import codes, prebuild, succeeded
from tests.harness.pythons import evaluate, tensorflow_python
from tests.harness.web import tar_gz
from tests.harness.workspaces import build

PUBLIC = 'visibility = ["//visibility:public"]'
PRINTS_N = '#include <stdio.h>\nint main() { printf("%d", N); }'
LOADS_CC = 'load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_import", "cc_library", "cc_test")\n'
OWN_CONFIGURE_RULES = """
use_repo_rule("//:find.bzl", "find")(name = "local_config_tf")
use_repo(use_extension("//:find.bzl", "extension"), "local_config_cuda")
"""


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def output_of(farm, result, folder):
    assert result.state == "succeeded", "".join(farm.client.log(result.id))
    files = {artifact.name: farm.client.download(artifact, folder) for artifact in result.artifacts}
    return subprocess.check_output([files["main"]], text=True)


def program(*deps):
    return {"BUILD": f'cc_binary(name = "main", srcs = ["main.c"], deps = {list(deps)})', "main.c": PRINTS_N}


def depending_on(**versions):
    return "".join(f'bazel_dep(name = "{name}", version = "{version}")\n' for name, version in versions.items())


def publish(web, registry, name, version, files, **dependencies):
    """Put a module in a registry, and return the .bazelrc that names the registry."""
    module = f'module(name = "{name}", version = "{version}")\n{depending_on(**dependencies)}'
    archive = tar_gz({"MODULE.bazel": module, "WORKSPACE": "", "BUILD": "", **files})
    folder = f"/{registry}/modules/{name}/{version}"
    source = {
        "url": web.add(f"{folder}/source.tar.gz", archive),
        "integrity": f"sha256-{base64.b64encode(hashlib.sha256(archive).digest()).decode()}",
    }
    web.add(f"{folder}/MODULE.bazel", module.encode())
    web.add(f"{folder}/source.json", json.dumps(source).encode())
    return f"common --registry=http://{web.host}/{registry}\n"


@pytest.mark.parametrize("version", ["7.7.1", *slow("6.5.0", "8.7.0", "9.0.0")])
def test_modules_come_from_a_registry_and_win_over_the_stubs(online, web, version, tmp_path):
    # Bazel itself asks for a newer rules_python than this one, and for modules that the registry lacks altogether.
    rules = {f"python/{name}.bzl": f"{name} = None" for name in ("py_binary", "py_library", "py_test")}
    publish(web, version, "rules_python", "0.0.1", rules | {"real.bzl": "TWO = 2", "python/BUILD": ""})
    publish(web, version, "bazel_skylib", "1.0.0", {"real.bzl": "FORTY = 40"})
    library = (
        'load("@bazel_skylib//:real.bzl", "FORTY")\nload("@rules_python//:real.bzl", "TWO")\n'
        f'cc_library(name = "answer", defines = ["N=%d" % (FORTY + TWO)], {PUBLIC})'
    )
    rc = publish(web, version, "answer", "1.0", {"BUILD": library}, bazel_skylib="1.0.0", rules_python="0.0.1")
    files = {".bazelversion": version, ".bazelrc": rc, "MODULE.bazel": depending_on(answer="1.0")}

    result = build(online, files | program("@answer"))

    assert (output_of(online, result, tmp_path), result.warnings) == ("42", [])
    assert hashlib.sha256(web.files[f"/{version}/modules/answer/1.0/source.tar.gz"]).hexdigest() in (
        result.provenance.inputs.values()
    )


@pytest.mark.slow
def test_a_module_that_cannot_be_had_is_named(farm, online, web):
    rc = publish(web, "partial", "answer", "1.0", {})
    files = {".bazelrc": rc, "MODULE.bazel": depending_on(answer="2.0"), **program("@answer")}
    absent, forbidden = (build(one, files).failure for one in (online, farm))
    assert (absent.kind, "answer@2.0" in absent.message) == ("dependency", True), absent.message
    assert (forbidden.kind, "TFFARM_BAZEL_DOWNLOAD_HOSTS" in forbidden.message) == ("dependency", True)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["6.0.0", "6.5.0", "7.4.1", "8.7.0", "9.0.0"])
def test_local_modules_build_and_test_with_no_registry(farm, version, tmp_path):
    files = {
        ".bazelversion": version,
        ".bazelignore": "seven",
        "MODULE.bazel": 'bazel_dep(name = "seven")\nlocal_path_override(module_name = "seven", path = "seven")\n'
        + (OWN_CONFIGURE_RULES if version >= "7" else ""),
        "seven/MODULE.bazel": 'module(name = "seven")',
        "seven/WORKSPACE": "",
        "seven/BUILD": 'load("@local_config_cuda//cuda:build_defs.bzl", "if_cuda")\n'
        f'cc_library(name = "seven", defines = if_cuda(["N=0"], ["N=7"]), {PUBLIC})',
        "BUILD": program("@seven", "@local_config_tf//:tf_header_lib")["BUILD"]
        + '\npy_test(name = "p", srcs = ["p.py"], data = [":main"])\nsh_test(name = "s", srcs = ["s.sh"])',
        "main.c": PRINTS_N,
        "p.py": "import importlib.metadata as m, subprocess as s\nassert m.version('keras') and s.getoutput('./main')",
        "s.sh": "#!/bin/sh\ntrue",
    }
    result = build(farm, files, targets=["//:main"], tests=["//..."])
    log = "".join(farm.client.log(result.id))
    assert (output_of(farm, result, tmp_path), result.evidence) == ("7", "tested")
    assert ("2 tests pass" in log, "Running Bazel again" in log) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("version", [None, "7.7.1", "8.7.0"])
def test_a_workspace_with_both_files_builds_from_the_one_that_can_be_served(farm, web, version, tmp_path):
    files = program("@seven") | {
        "WORKSPACE": 'local_repository(name = "seven", path = "seven")',
        "MODULE.bazel": depending_on(seven="1.0"),
        ".bazelrc": f"common --registry=http://{web.host}/unlisted",
        "seven/WORKSPACE": "",
        "seven/BUILD": f'cc_library(name = "seven", defines = ["N=7"], {PUBLIC})',
    }
    named = {".bazelversion": version} if version else {}
    assert output_of(farm, build(farm, files | named), tmp_path) == "7"


@pytest.mark.slow
def test_bazel_6_reads_the_modules_once_the_workspace_file_lacks_one(farm, tmp_path):
    files = program("@seven") | {
        "WORKSPACE": 'local_repository(name = "unused", path = "seven")',
        "MODULE.bazel": 'bazel_dep(name = "seven")\nlocal_path_override(module_name = "seven", path = "seven")',
        "seven/MODULE.bazel": 'module(name = "seven")',
        "seven/WORKSPACE": "",
        "seven/BUILD": f'cc_library(name = "seven", defines = ["N=7"], {PUBLIC})',
    }
    assert output_of(farm, build(farm, files), tmp_path) == "7"


def test_an_op_builds_under_bazel_9_with_the_stub_of_a_rules_cc_that_is_out_of_reach(farm, tmp_path):
    example = EXAMPLES / "bazel/cpu_op"
    files = {
        ".bazelversion": "9.0.0",
        "MODULE.bazel": depending_on(rules_cc="0.2.14"),
        "BUILD": LOADS_CC + (example / "BUILD").read_text(),
        "differences.cc": (example / "differences.cc").read_text(),
    }
    result = succeeded(build(farm, files))
    library = farm.client.download(result.artifacts[0], tmp_path)
    assert evaluate(tensorflow_python("2.19.1"), library, "ops.differences([1.0, 4.0, 9.0])") == [1, 3, 5]
    assert ("bazel 9.0.0" in [step.name for step in result.steps], codes(result.warnings)) == (
        True,
        ["bazel-module-stubbed"],
    )


@pytest.mark.slow
@pytest.mark.parametrize("version", ["7.7.1", "9.0.0"])
def test_the_stubs_cc_rules_mean_what_the_built_in_ones_do(farm, version, tmp_path):
    sources = tmp_path / "in"
    prebuild(sources, "libprebuilt.so", "int prebuilt(void) { return 1000; }", "-Wl,-soname,libprebuilt.so")
    files = {
        ".bazelversion": version,
        ".bazelrc": "build -c opt --copt=-DFROM_RC=100 --cxxopt=-DONLY_CXX",
        "BUILD": LOADS_CC
        + """
cc_import(name = "prebuilt", shared_library = "libprebuilt.so")
genrule(name = "generate", outs = ["generated.h"], cmd = "echo '#define GENERATED 20' > $@")
cc_library(name = "unused", srcs = ["unused.c"], copts = ["-DWORD=lazy"])
cc_library(name = "whole", srcs = ["unused.c"], copts = ["-DWORD=whole -Wall"], alwayslink = 1)
cc_binary(name = "main", srcs = ["main.cc", "generated.h"], deps = [":prebuilt", ":unused", ":whole", "//lib"])
cc_binary(name = "shared", srcs = ["unused.c"], copts = ["-DWORD=shared"], linkshared = 1)
""",
        "unused.c": "#include <stdio.h>\n#define S(x) #x\n#define T(x) S(x)\n#ifdef ONLY_CXX\n#error\n#endif\n"
        '__attribute__((constructor)) static void say(void) { printf(T(WORD) " "); }',
        "lib/BUILD": LOADS_CC + 'cc_library(name = "lib", srcs = ["lib.c"], hdrs = ["include/lib.h", "include/i/i.h"], '
        'strip_include_prefix = "include", include_prefix = "my", includes = ["include/i"], defines = ["SHARED=1"], '
        f'local_defines = ["OWN=2"], linkopts = ["-lm"], {PUBLIC})',
        "lib/include/lib.h": "int lib(void);",
        "lib/include/i/i.h": "int prebuilt(void);",
        "lib/lib.c": "int lib(void) { return OWN; }",
        "main.cc": '#include <stdio.h>\n#include "generated.h"\nextern "C" {\n#include "my/lib.h"\n#include <i.h>\n}\n'
        "#if defined(OWN) || !defined(ONLY_CXX) || !defined(NDEBUG)\n#error\n#endif\n"
        'int main() { printf("%d", prebuilt() + FROM_RC + GENERATED + lib() + SHARED); }',
    }
    for name, text in files.items():
        (sources / name).parent.mkdir(parents=True, exist_ok=True)
        (sources / name).write_text(text)

    result = farm.client.build({"kind": "bazel", "tensorflow": "2.19.1"}, sources)

    assert output_of(farm, result, tmp_path / "out") == "whole 1123"
    assert {artifact.name for artifact in result.artifacts} == {"main", "libshared.so", "libprebuilt.so"}

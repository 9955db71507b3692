"""Real Bazel, in the real sandbox."""

import re
import subprocess

import pytest

from tests.harness.farms import EXAMPLES
from tests.harness.ops import codes, prebuild, succeeded
from tests.harness.pythons import evaluate, tensorflow_python
from tests.harness.web import sha256, tar_gz
from tests.harness.workspaces import CPU, HTTP_ARCHIVE, PROGRAM, build
from tffarm.targets.bazel import bazel_versions

CUDA = CPU | {"cuda": "12.4", "gpu_architectures": ["sm_80"]}


def download(farm, result, folder):
    assert result.state == "succeeded", "".join(farm.client.log(result.id))
    return {artifact.name: farm.client.download(artifact, folder) for artifact in result.artifacts}


def output_of(program):
    return subprocess.run([program], capture_output=True, text=True, check=True, env={}).stdout


def test_the_cpu_op_computes_in_tensorflow(farm, tmp_path):
    result = farm.client.build(CPU, EXAMPLES / "bazel/cpu_op")
    library = download(farm, result, tmp_path)["differences.so"]
    report = result.artifacts[0].link_check
    assert (report.verdict, report.search_paths, report.load_test.ops[0].name) == ("pass", ["$ORIGIN"], "Differences")
    assert "bazel-6.5.0" in " ".join(result.provenance.inputs)
    assert evaluate(tensorflow_python("2.19.1"), library, "ops.differences([1.0, 4.0, 9.0])") == [1, 3, 5]


@pytest.mark.parametrize(
    ("version", "runtime"),
    [
        ("2.19.1", "libtensorflow_cc.so.2"),
        # lld refuses the symbol tables of these two.
        pytest.param("2.12.1", "libtensorflow_cc.so.2", marks=pytest.mark.slow),
        pytest.param("1.15.5", "_pywrap_tensorflow_internal.so", marks=pytest.mark.slow),
    ],
)
def test_only_a_library_that_needs_the_runtime_library_links_it(farm, version, runtime):
    rule = 'cc_binary(name = "{0}.so", srcs = ["{0}.c"], linkshared = True, deps = [{1!r}])\n'
    files = {
        "plain.c": "int f(void) { return 1; }",
        "eager.c": "void* TFE_NewContextOptions(void);\nvoid* f(void) { return TFE_NewContextOptions(); }",
    }
    rules = "".join(rule.format(name, "@local_config_tf//:libtensorflow_framework") for name in ("plain", "eager"))

    result = succeeded(build(farm, files | {"WORKSPACE": "", "BUILD": rules}, tensorflow=version))

    linked = {one.name: runtime in [needed.name for needed in one.link_check.dependencies] for one in result.artifacts}
    assert linked == {"eager.so": True, "plain.so": False}


@pytest.mark.slow
def test_the_cuda_op_has_both_kernels(farm, tmp_path):
    result = farm.client.build(CUDA, EXAMPLES / "bazel/cuda_op")
    assert list(download(farm, result, tmp_path)) == ["negate.so"]
    report = result.artifacts[0].link_check
    assert (report.gpu_code.cubin, report.gpu_code.ptx) == (["sm_80"], ["compute_80"])
    assert [(op.name, op.devices) for op in report.load_test.ops] == [("Negated", ["CPU", "GPU"])]


@pytest.mark.slow
def test_the_cuda_op_also_builds_without_cuda(farm):
    result = farm.client.build(CPU | {"cuda": None}, EXAMPLES / "bazel/cuda_op")
    assert result.artifacts[0].link_check.load_test.ops[0].devices == ["CPU"]


@pytest.mark.slow
def test_the_cuda_library_passes_its_test_and_its_program_runs_outside(farm, tmp_path):
    result = farm.client.build(CUDA, EXAMPLES / "bazel/cuda_library")
    assert output_of(download(farm, result, tmp_path)["demo"]).startswith("12 24 36 on the ")
    assert {a.name: (a.link_check.gpu_code.cubin, a.link_check.load_test.status) for a in result.artifacts} == {
        "demo": (["sm_80"], "passed"),
        "libsaxpy.so": (["sm_80"], "passed"),
    }
    test = result.artifacts[0].link_check.test
    assert (result.evidence, test.python, "no GPU kernel ran" in test.reason) == ("tested on CPU", None, True)


@pytest.mark.slow
def test_a_project_with_its_own_configure_rules_and_old_flags_builds(farm):
    files = {
        "WORKSPACE": 'load("//:tf.bzl", "find")\nfind(name = "local_config_tf")\nfind(name = "local_config_cuda")',
        "tf.bzl": 'def _find(ctx):\n    fail("no Python")\nfind = repository_rule(_find)',
        ".bazelrc": "build -c opt --crosstool_top=@local_config_cuda//crosstool:toolchain",
        "BUILD": """
load("@local_config_cuda//cuda:build_defs.bzl", "if_cuda_is_configured")
TF = ["@local_config_tf//:tf_header_lib", "@local_config_tf//:libtensorflow_framework"]
cc_library(name = "gpu", srcs = ["gpu.cc"], alwayslink = True,
    deps = ["@local_config_cuda//cuda:cuda_headers", "@local_config_cuda//cuda:cuda_driver"],
    copts = if_cuda_is_configured(["-x cuda", "-nvcc_options=relaxed-constexpr", "-nvcc_options=ftz=true"]))
cc_binary(name = "old.so", srcs = ["op.cc"], linkshared = 1, deps = TF + [":gpu"],
    copts = ["-pthread", "-std=c++11", "-D_GLIBCXX_USE_CXX11_ABI=0"])
""",
        "gpu.cc": "#include <cuda.h>\n__global__ void Kernel() {}\nvoid Launch() { cuInit(0); Kernel<<<1, 1>>>(); }",
        "op.cc": '#include "tensorflow/core/framework/op.h"\nREGISTER_OP("Old");',
    }
    result = build(farm, files, **CUDA)
    assert result.failure is None
    report = result.artifacts[0].link_check
    assert (report.gpu_code.cubin, report.load_test.ops[0].name) == (["sm_80"], "Old")
    assert "-std=c++11 was overridden" in "".join(farm.client.log(result.id))


@pytest.mark.slow
def test_a_prebuilt_library_travels_with_its_program(farm, tmp_path):
    shared = (
        'cc_binary(name = "libanswer.so", srcs = ["a.c"], linkshared = 1, linkopts = ["-Wl,-soname,libanswer.so.4"])'
    )
    first = build(farm, {"BUILD": shared, "a.c": "int answer(void) { return 42; }"})
    download(farm, first, tmp_path / "workspace")
    files = {
        "BUILD": PROGRAM.format([":answer"]) + 'cc_library(name = "answer", srcs = ["libanswer.so"])',
        "main.cc": '#include <iostream>\nextern "C" int answer();\nint main() { std::cout << answer(); }',
    }
    for name, text in files.items():
        (tmp_path / "workspace" / name).write_text(text)
    result = farm.client.build(CPU, tmp_path / "workspace")
    outputs = download(farm, result, tmp_path / "outputs")
    assert list(outputs) == ["main", "libanswer.so.4"]
    assert output_of(outputs["main"]) == "42"


@pytest.mark.slow
def test_two_prebuilt_libraries_of_one_name_are_refused(farm, tmp_path):
    for number, name in enumerate("ab"):
        prebuild(tmp_path, f"{name}/libv.so", f"int v(void) {{ return {number}; }}", "-Wl,-soname,libv.so")
    (tmp_path / "op.c").write_text("int v(void);\nint f(void) { return v(); }")
    rules = (f'cc_binary(name = "{name}.so", srcs = ["op.c", "{name}/libv.so"], linkshared = 1)' for name in "ab")
    (tmp_path / "BUILD").write_text("\n".join(rules))

    assert "a/libv.so and b/libv.so" in farm.client.build(CPU, tmp_path).failure.message


@pytest.mark.slow
def test_a_workspace_gets_the_same_care_over_flags_and_registrations(farm):
    files = {
        "BUILD": """cc_binary(name = "op.so", srcs = ["op.cc"], linkshared = 1, copts = ["-fno-rtti", "-UNDEBUG"],
            deps = ["@local_config_tf//:tf_header_lib", "@local_config_tf//:libtensorflow_framework"])""",
        "op.cc": """#include <cassert>
            #include "tensorflow/core/framework/op.h"
            REGISTER_OP("Bare");
            extern "C" int f() { int n = 0; assert((n = __GXX_RTTI)); return n; }
            static const int checked = f() ? 1 : (abort(), 0);""",
    }

    result = build(farm, files)

    assert (result.failure, codes(result.warnings)) == (None, ["op-without-kernel"])
    assert "-fno-rtti was overridden" in "".join(farm.client.log(result.id))


@pytest.mark.slow
def test_a_target_without_tensorflow_keeps_its_flags_and_gets_its_indirect_prebuilt_library(farm, tmp_path):
    sources = tmp_path / "in"
    prebuild(sources, "libinner.so", "int inner(void) { return 7; }", "-Wl,-soname,libinner.so")
    outer = "int inner(void); int outer(void) { return inner(); }"
    prebuild(sources, "libouter.so", outer, "-Wl,-soname,libouter.so", "libinner.so")
    (sources / "BUILD").write_text(
        'cc_binary(name = "main", srcs = ["main.cc", "libouter.so", "libinner.so"], '
        'copts = ["-fno-rtti", "-std=c++11", "-march=native"], linkopts = ["-pthread", "-lm", "-lstdc++"])'
    )
    (sources / "main.cc").write_text(
        '#include <iostream>\n#ifdef __GXX_RTTI\n#error\n#endif\nextern "C" int outer();\n'
        'int main() { std::cout << __cplusplus << " " << outer(); }'
    )

    result = farm.client.build(CPU, sources)

    assert output_of(download(farm, result, tmp_path / "out")["main"]) == "201103 7"
    assert re.findall(r"(\S+) was overridden", "".join(farm.client.log(result.id))) == ["-march=native"]


@pytest.mark.slow
@pytest.mark.parametrize("version", [*map(str, bazel_versions()), "7.6.1"])
def test_every_pinned_bazel_and_one_from_the_channel_fetches_builds_and_tests(online, web, version, tmp_path):
    library = tar_gz(
        {"BUILD": f'cc_library(name = "v", defines = ["V={version[0]}"], visibility = ["//visibility:public"])'}
    )
    source = f'url = "{web.add(f"/{version}.tar.gz", library)}", sha256 = "{sha256(library)}"'
    files = {
        ".bazelversion": version,
        "WORKSPACE": f'{HTTP_ARCHIVE}http_archive(name = "v", {source})',
        "BUILD": 'load("@rules_cc//cc:defs.bzl", "cc_test")\n'
        + 'cc_test(name = "test", srcs = ["main.cc"], deps = ["@v"])\n'
        + 'py_test(name = "tf_test", srcs = ["tf_test.py"])\n'
        + PROGRAM.format(["@v"]),
        "tf_test.py": "from importlib.metadata import version\nassert version('keras')",
        "main.cc": "#include <iostream>\nint main() { std::cout << V; }",
    }
    if version.startswith("9."):
        rule = HTTP_ARCHIVE.replace("load", "http_archive = use_repo_rule")
        files["MODULE.bazel"] = files.pop("WORKSPACE").replace(HTTP_ARCHIVE, rule)
    result = build(online, files, targets=["//..."], tests=["//..."])
    assert [output_of(file) for file in download(online, result, tmp_path).values()] == [version[0]]
    assert f"bazel {version}" in [step.name for step in result.steps]
    log_of_the_tests = "".join(online.client.log(result.id)).rpartition("==> test")[2]
    assert re.search(r"[1-9] (disk|remote) cache hit.*2 tests pass", log_of_the_tests, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "source", "fields", "kind", "text"),
    [
        ("cc_binary(", "int main() { return nope; }", {}, "compile", "undeclared identifier 'nope'"),
        ("cc_binary(", "int f(); int main() { return f(); }", {}, "link", "undefined symbol: f()"),
        ("cc_binary(linkshared = 1, ", "int f(); int g() { return f(); }", {}, "link-check", "f()"),
        ("cc_binary(linkshared = 1, ", "#include <cstdlib>\nint x = (abort(), 1);", {}, "load", "crashed"),
        ("cc_test(", "#include <cassert>\nint main() { assert(1 > 2); }", {"tests": ["//:a"]}, "test", "1 > 2"),
        ("cc_library(", "int f() { return 1; }", {}, "compile", "make no shared library or program"),
        ("cc_binary(", "", {"targets": ["//:typo"]}, "compile", "no such target '//:typo'"),
        ("cc_binary(deps = ['@absent//:a'], ", "", {}, "dependency", "@absent"),
    ],
)
def test_a_failure_has_its_kind_and_its_cause(farm, rule, source, fields, kind, text):
    failure = build(farm, {"BUILD": f'{rule}name = "a", srcs = ["a.cc"])', "a.cc": source}, **fields).failure
    assert (failure.kind, text in failure.message) == (kind, True), failure.message

"""A library that loads can still be of no use, or break TensorFlow."""

import subprocess

import pytest

from tests.harness.ops import build, built, codes, ops_of, succeeded
from tests.harness.releases import local_release

HEAD = """
#include "tensorflow/core/framework/op_kernel.h"
namespace tf = tensorflow;
namespace { struct Copy : tf::OpKernel {
  using OpKernel::OpKernel;
  void Compute(tf::OpKernelContext* context) override { context->set_output(0, context->input(0)); }
}; }
"""


def op(name):
    return f'REGISTER_OP("{name}").Attr("T: type").Input("x: T").Output("y: T");\n'


def kernel(name, more=""):
    return f'REGISTER_KERNEL_BUILDER(Name("{name}").Device(tf::DEVICE_CPU){more}, Copy);\n'


FLOAT, DOUBLE = '.TypeConstraint<float>("T")', '.TypeConstraint<double>("T")'


@pytest.fixture(scope="module")
def farm(farm):
    assert farm.run("warm", "--tensorflow", "2.19.1").returncode == 0
    return farm


def libraries(farm, links=None, **sources):
    files = {f"{name}.cc": HEAD + source for name, source in sources.items()}
    entries = [{"name": name, "srcs": [f"{name}.cc"], "link": (links or {}).get(name, [])} for name in sources]
    result = built(farm, files, libraries=entries)
    return [codes(artifact.link_check.findings) for artifact in result.artifacts], result


@pytest.mark.parametrize(
    ("source", "code", "named"),
    [
        (op("Softsign") + kernel("Softsign"), "op-name-taken", "Softsign"),
        (op("Mine") + kernel("Mine") + op("Cumsum"), "op-name-taken", "Cumsum"),
        (op("Mine") + kernel("Mine", FLOAT) + kernel("Mine", FLOAT), "duplicate-kernel", "Mine on the CPU"),
        (op("Mine") + kernel("Mine") + kernel("Mine", FLOAT), "duplicate-kernel", "Mine on the CPU"),
    ],
)
def test_a_registration_that_tensorflow_cannot_honour_fails_the_build(farm, source, code, named):
    result = build(farm, {"op.cc": HEAD + source})

    assert (result.failure.kind, codes(result.failure.findings), result.artifacts) == ("load", [code], [])
    assert named in result.failure.message


@pytest.mark.parametrize(
    ("source", "warnings"),
    [
        (op("Mine") + kernel("Mine", FLOAT) + kernel("Mine", DOUBLE) + kernel("Mine", '.Label("fast")'), []),
        (op("Mine") + kernel("Mien"), ["op-without-kernel", "kernel-without-op"]),
        (kernel("Softsign", FLOAT), ["kernel-collision"]),
        (kernel("Softsign", f"{FLOAT}.Priority(1)") + kernel("Softsign", '.TypeConstraint<bool>("T")'), []),
        (f"#if GOOGLE_CUDA\n{op('Mine')}#endif\n", ["nothing-registered"]),
    ],
)
def test_a_registration_that_is_of_no_use_gets_a_warning(farm, source, warnings):
    (findings,), result = libraries(farm, op=source)

    assert findings == codes(result.warnings) == warnings
    assert result.artifacts[0].link_check.verdict == ("warn" if warnings else "pass")


def test_an_op_and_its_kernel_may_be_in_two_libraries_that_share_a_third(farm):
    part = op("Shared") + kernel("Shared") + "int part() { return 1; }\n"
    use = "int part();\nint used = part();\n"
    links = {"ops": ["part"], "kernels": ["part"]}

    findings, _ = libraries(farm, links, part=part, ops=use + op("Mine"), kernels=use + kernel("Mine"))

    assert findings == [[], [], []]


@pytest.mark.parametrize("second", [op("Mine") + kernel("Mine", DOUBLE), kernel("Mine")], ids=["op", "kernel"])
def test_libraries_that_cannot_be_loaded_together_say_so(farm, second):
    third = op("Other") + kernel("Other")

    findings, result = libraries(farm, first=op("Mine") + kernel("Mine", FLOAT), second=second, third=third)

    assert findings == [["libraries-conflict"], ["libraries-conflict"], []]
    assert "second.so also registers" in result.warnings[0].message
    assert "Mine" in result.warnings[0].message


def test_a_cuda_build_of_ops_without_a_gpu_kernel_says_so(farm):
    files = {
        "op.cc": HEAD + op("Mine") + kernel("Mine"),
        "op.cu": "#if MINE_WITH_GPU\n__global__ void run() {}\n#endif",
    }

    result = built(farm, files, cuda="12.4", gpu_architectures=["sm_80"])

    assert codes(result.warnings) == ["no-gpu-kernel"]


def test_the_registrars_of_a_static_library_are_kept_and_its_other_members_are_not(farm, tmp_path):
    flags = ["-std=c++17", "-w", "-fPIC", "-DNDEBUG", f"-I{local_release('2.19.1').include_dir}"]
    members = {
        "a_member_with_a_long_name.o": HEAD + op("Kept") + kernel("Kept") + f"void later() {{ {op('Later')} }}",
        "caller.o": "void later(); static int called = (later(), 1);",
        "tool.o": "void later(); int missing(); int started = missing(); int main() { later(); }",
    }
    for name, source in members.items():
        subprocess.run(
            ["g++", *flags, "-xc++", "-c", "-", "-o", name], input=source, text=True, cwd=tmp_path, check=True
        )
    subprocess.run(["ar", "rcs", "libpack.a", *members], cwd=tmp_path, check=True)
    (tmp_path / "version.c").write_text("int version = 1;")

    for way in ({"link": ["libpack.a"]}, {"cxx_flags": ["-L. -lpack -Wl,--start-group,libpack.a,--end-group"]}):
        request = {"tensorflow": "2.19.1", "libraries": [{"name": "op", "srcs": ["version.c"], **way}]}
        assert ops_of(succeeded(farm.client.build(request, tmp_path)).artifacts[0]) == {"Kept": ["CPU"], "Later": []}

"""Published projects build unmodified, and their failing variants fail with the cause."""

import re
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from tests.harness.ops import codes, log_of, ops_of, succeeded
from tests.harness.projects import PROJECTS, project_sources
from tests.harness.pythons import evaluate, tensorflow_python

slow = pytest.mark.slow


def build_project(farm, name, request=None, **library):
    project = PROJECTS[name]
    libraries = [{"name": "ops", **project["library"], **library}]
    return farm.client.build(project["request"] | {"libraries": libraries} | (request or {}), project_sources(name))


@slow
@pytest.mark.parametrize(
    ("name", "files", "warnings"),
    [
        ("jpeg2dct", ["ops.so", "libjpeg.so.8"], ["flag-overridden"]),
        ("sparse-conv", ["ops.so"], ["cuda-sources-skipped"]),
        ("warp-rna", ["ops.so"], []),
        ("haste", ["ops.so"], ["cuda-version-mismatch", "flag-overridden", "flag-overridden"]),
    ],
)
def test_a_project_builds_and_registers_its_ops(farm, name, files, warnings):
    result = succeeded(build_project(farm, name))

    assert list(ops_of(result.artifacts[0])) == PROJECTS[name]["ops"]
    assert [artifact.name for artifact in result.artifacts] == files
    assert codes(result.warnings) == warnings


@slow
@pytest.mark.parametrize("version", ["2.19.1", "2.22.0"])
@pytest.mark.parametrize("name", ["sparse-conv", "haste"])
def test_an_abandoned_project_builds_on_a_new_tensorflow_with_no_configuration(farm, name, version):
    result = succeeded(farm.client.build(PROJECTS[name]["request"] | {"tensorflow": version}, project_sources(name)))

    (library,) = result.artifacts
    assert list(ops_of(library)) == PROJECTS[name]["ops"]
    assert "compatibility-supplied" in codes(result.warnings)


@slow
@pytest.mark.parametrize("version", ["2.19.1", "2.22.0"])
def test_jpeg2dct_reads_its_string_tensor_on_a_new_tensorflow(farm, tmp_path, version):
    request = {"tensorflow": version, "packages": ["libjpeg-turbo"]}
    result = succeeded(farm.client.build(request, project_sources("jpeg2dct")))
    library, _ = (farm.client.download(artifact, tmp_path) for artifact in result.artifacts)
    grey = "tf.io.encode_jpeg(tf.fill([8, 8, 1], tf.constant(200, tf.uint8)), quality=100)"

    blocks = evaluate(tensorflow_python(version), library, f"ops.decode_jpeg2dct({grey}, channels=1)[0]")

    # An even block has only its first coefficient, which is 8 times its distance from 128.
    assert blocks == [[[8 * (200 - 128)] + [0] * 63]]


@slow
@pytest.mark.parametrize(
    ("name", "change", "kind", "quoted", "fix"),
    [
        ("warprnnt", {}, "compile", "rnnt.h", "include_dirs"),
        ("jpeg2dct", {"packages": []}, "compile", "jpeglib.h", "packages"),
        ("jpeg2dct", {"link": []}, "link", "jpeg_", "jpeg"),
        ("warp-rna", {"overrides": [], "srcs": ["core_cpu.cpp"]}, "compile", "macro", "overrides"),
        ("haste", {"link": [], "srcs": ["lib/lstm_forward_gpu.cu.cc"]}, "compile", "cublas_v2.h", "link"),
    ],
)
def test_a_failing_variant_names_its_cause(farm, name, change, kind, quoted, fix):
    failure = build_project(farm, name, **change).failure

    assert failure.kind == kind
    assert quoted in failure.message
    assert any(fix in finding.fix for finding in failure.findings), failure.findings


def code_of(library):
    """The constants, and each function's instructions without their addresses."""
    listing = subprocess.check_output(["objdump", "--disassemble", "--no-show-raw-insn", library], text=True)
    listing = re.sub(r"(?m)^ +[0-9a-f]+:\t|-?0x[0-9a-f]+(?=\(%rip\))|\b[0-9a-f]+ (?=<)|\+0x[0-9a-f]+(?=>)", "", listing)
    functions = []
    for name, body in re.findall(r"(?m)^<(.+)>:\n((?:.+\n)*)", listing):
        # The headers' own static objects, such as that of <iostream>, are set up in the order of the headers.
        is_initialiser = name.startswith("_GLOBAL__sub_I_")
        functions.append((name, sorted(re.findall("<.+>", body)) if is_initialiser else body.replace("int3\n", "")))
    with library.open("rb") as file:
        return ELFFile(file).get_section_by_name(".rodata").data(), sorted(functions)


@pytest.mark.parametrize(
    ("name", "files"),
    [("jpeg2dct", 1), *(pytest.param(*row, marks=slow) for row in [("sparse-conv", 6), ("warp-rna", 1), ("haste", 3)])],
)
def test_a_projects_code_is_the_same_with_and_without_precompiled_headers(farm, tmp_path, name, files):
    def compiled(flag):
        result = succeeded(build_project(farm, name, cxx_flags=[*PROJECTS[name]["library"].get("cxx_flags", []), flag]))
        library = farm.client.download(result.artifacts[0], tmp_path / flag)
        return log_of(farm, result).count("with a precompiled header"), code_of(library)

    # Each define makes the C++ objects anew. It takes a few builds for the farm to make every header that they want.
    listings = []
    for turn in range(5):
        count, code = compiled(f"-DTURN_{turn}")
        listings.append(code)
        if count >= files:
            break
    assert count >= files

    # A flag that the farm does not know turns precompiled headers off. This build comes last so that it reuses the
    # CUDA objects: in a file of nothing but templates, nvcc names an unnamed namespace after its process id.
    count, plain = compiled("-ferror-limit=20")
    assert count == 0
    assert len(plain[1]) > 20
    assert all(code == plain for code in listings)

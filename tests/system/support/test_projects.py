"""Published projects build unmodified, and their failing variants fail with the cause."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from pypi_simple import PyPISimple

from tests.harness.cache import CACHE
from tests.harness.ops import codes, log_of, ops_of, succeeded
from tffarm.disk.backports import tarfile

slow = pytest.mark.slow

PROJECTS = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())


def build_project(farm, name, request=None, **library):
    project = PROJECTS[name]

    def fetch(folder):
        with PyPISimple() as index:
            index.s.verify = os.environ.get("SSL_CERT_FILE") or True
            file = next(f for f in index.get_project_page(project["package"]).packages if f.filename == project["file"])
            assert file.digests["sha256"] == project["sha256"]
            index.download_package(file, folder / file.filename)
        if file.filename.endswith(".whl"):
            shutil.unpack_archive(folder / file.filename, folder, "zip")
        else:
            with tarfile.open(folder / file.filename) as archive:
                archive.extractall(folder, filter="data")

    sources = CACHE.ensure(f"projects/{name}", fetch, print) / project["folder"]
    libraries = [{"name": "ops", **project["library"], **library}]
    return farm.client.build(project["request"] | {"libraries": libraries} | (request or {}), sources)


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
@pytest.mark.parametrize(
    ("name", "change", "kind", "quoted", "fix"),
    [
        ("warprnnt", {}, "compile", "rnnt.h", "include_dirs"),
        ("jpeg2dct", {"tensorflow": "2.19.1"}, "compile", "OK", "tensorflow::Status()"),
        ("jpeg2dct", {"tensorflow": "2.10.1"}, "compile", "no longer a scalar", "tstring"),
        ("jpeg2dct", {"packages": []}, "compile", "jpeglib.h", "packages"),
        ("jpeg2dct", {"link": []}, "link", "jpeg_", "jpeg"),
        ("sparse-conv", {"tensorflow": "2.15.1", "srcs": ["car_ops.cc"]}, "compile", "OK", "tensorflow::Status()"),
        ("warp-rna", {"overrides": [], "srcs": ["core_cpu.cpp"]}, "compile", "macro", "overrides"),
        ("haste", {"tensorflow": "2.15.1", "srcs": ["frameworks/tf/support.cc"]}, "compile", "stream.h", "xla"),
        ("haste", {"link": [], "srcs": ["lib/lstm_forward_gpu.cu.cc"]}, "compile", "cublas_v2.h", "link"),
    ],
)
def test_a_failing_variant_names_its_cause(farm, name, change, kind, quoted, fix):
    request = {"tensorflow": change.pop("tensorflow")} if "tensorflow" in change else {}

    failure = build_project(farm, name, request, **change).failure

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

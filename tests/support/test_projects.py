"""Published projects build unmodified, and their failing variants fail with the cause."""

import os
import shutil
import tomllib
from pathlib import Path

import pytest
from platformdirs import user_cache_path
from pypi_simple import PyPISimple

from tests.ops import codes, ops_of, succeeded
from tffarm.tools import Tools

pytestmark = pytest.mark.slow

PROJECTS = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())


def build_project(farm, name, tensorflow=None, **library):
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
            shutil.unpack_archive(folder / file.filename, folder, filter="data")

    sources = Tools(user_cache_path("tffarm-tests")).ensure(f"projects/{name}", fetch, print) / project["folder"]
    request = project["request"] | {"libraries": [{"name": "ops", **project["library"], **library}]}
    return farm.client.build(request | ({"tensorflow": tensorflow} if tensorflow else {}), sources)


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
    failure = build_project(farm, name, **change).failure

    assert failure.kind == kind
    assert quoted in failure.message
    assert any(fix in finding.fix for finding in failure.findings), failure.findings

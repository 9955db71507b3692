"""`--compile-commands`, judged by a real clangd."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.harness.folders import write
from tests.harness.ops import RUNNING_MAX, succeeded, tar_of, unique_c
from tffarm.client.compile_commands import write_compile_commands
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import PackageSet

OLD = '#include "third_party/eigen3/unsupported/Eigen/CXX11/Tensor"\n#include "own.h"\n'
OLD += RUNNING_MAX + "tensorflow::Status ok() { return tensorflow::Status::OK(); }\nint own = OWN;\n"
KERNEL = """\
#define EIGEN_USE_GPU
#include "tensorflow/core/util/gpu_kernel_helper.h"
__global__ void fill(int* x) { x[threadIdx.x] = 1; }
void launch(int* x) { fill<<<1, 1>>>(x); }
"""


@pytest.fixture(scope="module")
def clangd(toolchain):
    """The commands of a clangd without clang's own headers, as conda-forge packs it, and of one with them."""
    settings, pins = Settings(), Path(__file__).with_name("clangd.lock").read_text().split()
    packages = PackageSet(name="clangd", packages=pins)
    program = install_packages(packages, settings.conda_channel, Tools(settings.tools_dir), print) / "bin/clangd"
    return [[program], [program, f"--resource-dir={toolchain}/lib/clang/18"]]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("a user's cache")


@pytest.fixture(autouse=True)
def own_cache(cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))


def run_build(farm, folder, *options):
    return farm.run("build", "--tensorflow", "2.19.1", "--compile-commands", *options, cwd=folder)


def errors_in(clangd, file):
    """Return the errors that clangd shows in a file. It tries its refactorings on the first line only."""
    errors = set()
    for command in clangd:
        run = subprocess.run([*command, f"--check={file}", "--check-lines=1"], capture_output=True, text=True)
        assert "Compile command from CDB" in run.stderr, run.stderr
        errors |= {line.partition(" ")[2] for line in run.stderr.splitlines() if line.startswith("E[")}
    return sorted(errors)


def test_the_database_is_written_when_the_sources_do_not_compile_and_names_only_the_users_folders(
    farm, cache, tmp_path
):
    folder = write(tmp_path / "mon op", {"op.c": f"{unique_c()}#include <stdio.h>\nint broken = ;\n"})

    run = run_build(farm, folder)

    (entry,) = json.loads((folder / "compile_commands.json").read_text())
    assert (run.returncode, entry["directory"], entry["file"]) == (1, str(folder), str(folder / "op.c"))
    folders = [Path(word) for word in entry["arguments"] if "/" in word and not word.startswith(".")]
    assert all(one.is_dir() and one.is_relative_to(cache) for one in folders)
    for header in ("stdio.h", "tensorflow/core/framework/op.h"):
        assert any((one / header).is_file() for one in folders)

    hit = farm.client.submit({"tensorflow": "2.19.1", "kind": "compile-commands"}, folder)
    assert (hit.cached, hit.state, hit.artifacts) == (True, "succeeded", [])
    assert "compile_commands.json" in farm.http.get(f"/builds/{hit.id}").text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--cuda", "cpu,12.4"], "is for one target"),
        (["ops.tar"], "Clone or unpack them"),
        (["git+file:///nowhere.git"], "Clone or unpack them"),
        (["--request", "bazel.json"], "a build of kind bazel"),
    ],
)
def test_what_an_editor_could_not_use_is_refused(farm, tmp_path, options, reason):
    write(tmp_path, {"op.c": "", "BUILD": "", "bazel.json": '{"kind": "bazel"}'})
    (tmp_path / "ops.tar").write_bytes(tar_of({"op.c": ""}).read())

    run = run_build(farm, tmp_path, *options)

    assert (run.returncode, reason in run.stderr) == (2, True), run.stderr


@pytest.mark.slow
def test_clangd_reads_an_old_op_whose_libraries_are_discovered_and_finds_a_real_error(farm, clangd, tmp_path):
    files = {
        "src/op.cc": OLD,
        "headers/own.h": "#define OWN 1\n",
        "src/zip.c": "#include <zlib.h>\nint v = ZLIB_VERNUM;\n",
    }
    folder = write(tmp_path / "mon op", files)

    assert run_build(farm, folder, "--package", "zlib", "-o", "build").returncode == 0

    assert [errors_in(clangd, folder / "src" / name) for name in ("op.cc", "zip.c")] == [[], []]
    write(folder, {"src/op.cc": OLD + "int wrong = tensorflow::Tensor().no_such_member();\n"})
    assert ["no_such_member" in error for error in errors_in(clangd, folder / "src/op.cc")] == [True]


@pytest.mark.slow
def test_clangd_reads_generated_headers_with_the_librarys_own_flags_where_gcc_compiles(farm, clangd, tmp_path):
    files = {
        "ops/op.cc": '#include "opts.pb.h"\nint step() { return Opts().step() + EXTRA; }\n',
        "ops/opts.proto": 'syntax = "proto3";\nmessage Opts { int32 step = 1; }\n',
        "tffarm.toml": '[[libraries]]\nname = "p"\nsrcs = ["ops/op.cc", "ops/opts.proto"]\ndefines = ["EXTRA=1"]\n',
    }

    assert run_build(farm, write(tmp_path, files), "--compiler", "gcc").returncode == 0

    assert errors_in(clangd, tmp_path / "ops/op.cc") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "name", "text"),
    [({"cuda": "12.4"}, "kernel.cu.cc", KERNEL), ({"platform": "macos-arm64"}, "op.cc", RUNNING_MAX)],
    ids=["cuda", "macos"],
)
def test_clangd_reads_the_sources_of_another_target(farm, clangd, tmp_path, fields, name, text):
    write(tmp_path, {name: text})
    build = succeeded(farm.client.build({"tensorflow": "2.19.1", "kind": "compile-commands", **fields}, tmp_path))

    write_compile_commands(farm.client, build, tmp_path, tmp_path)

    assert errors_in(clangd[1:] if "cuda" in fields else clangd, tmp_path / name) == []

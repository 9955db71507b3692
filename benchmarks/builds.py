"""Building ops, from the request to the downloaded bytes, against compiling them by hand."""

import os
import subprocess
import sys
from functools import partial

from benchmarks.measurements import medians, row, run
from tests.harness.farms import EXAMPLES, serve
from tests.harness.ops import RUNNING_MAX, succeeded, unique_c
from tests.harness.pythons import tensorflow_python
from tests.harness.releases import local_release
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned

VERSION = "2.19.1"
FILES = 20
ARCHITECTURES = ["60", "70", "80", "89", "90"]


def by_hand(distribution="tensorflow-cpu"):
    """Return the compile and link flags of TensorFlow's guide."""
    release = local_release(VERSION, distribution=distribution)
    compiling = ["-std=c++17", "-O2", "-w", f"-I{release.include_dir}", "-D_GLIBCXX_USE_CXX11_ABI=1"]
    return [*compiling, "-DEIGEN_MAX_ALIGN_BYTES=64"], [f"-L{release.package_dir}", f"-l:{release.framework.name}"]


def on_farm(farm, sources, **fields):
    result = succeeded(farm.client.build({"tensorflow": VERSION, **fields}, sources))
    assert not result.cached
    assert result.artifacts[0].link_check.load_test.status == "passed"
    farm.client.download(result.artifacts[0], sources.parent / "downloads")
    return result


def warm(farm, **fields):
    succeeded(farm.client.build({"kind": "warm", "tensorflow": VERSION, **fields}))


def steps(result):
    return ", ".join(f"{step.name} {step.seconds:.2f}" for step in result.steps)


def new_op(folder):
    source = folder / "running_max.cc"
    source.write_text(RUNNING_MAX)
    compiling, linking = by_hand()
    results = {}

    def never_seen(farm):
        source.write_text(RUNNING_MAX + unique_c())
        results[farm.url] = on_farm(farm, source)

    with serve(folder / "a", "--sandbox", "docker") as docker, serve(folder / "b", "--sandbox", "bubblewrap") as bwrap:
        for farm in (docker, bwrap):
            warm(farm)
            never_seen(farm)
        baseline, in_docker, in_bwrap = medians(
            5,
            lambda: run("g++", "-shared", "-fPIC", *compiling, source, *linking, "-o", folder / "op.so"),
            lambda: never_seen(docker),
            lambda: never_seen(bwrap),
        )
    row("A new op, in Docker", baseline, in_docker, 6, steps(results[docker.url]))
    row("A new op, in bubblewrap", baseline, in_bwrap, 6.5, steps(results[bwrap.url]))


def one_line_test(folder):
    """What a test adds to a new op's build, against importing the same TensorFlow in the same version of Python."""
    source = folder / "running_max.cc"
    test = "import tensorflow as tf; assert tf.load_op_library('./running_max.so').running_max([2, 1])[1] == 2"
    tested = {"python": "{}.{}".format(*sys.version_info), "test_command": f'python -c "{test}"'}
    python, results = tensorflow_python(VERSION), []

    def import_tensorflow():
        # The first run must leave bytecode, or the baseline would take twice as long as it does for a user.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        run(python, "-c", "import tensorflow", env=env, stderr=subprocess.DEVNULL)

    def never_seen(**fields):
        source.write_text(RUNNING_MAX + unique_c())
        results.append(on_farm(farm, source, **fields))

    import_tensorflow()
    for sandbox, name in (("docker", "Docker"), ("bubblewrap", "bubblewrap")):
        with serve(folder / sandbox, "--sandbox", sandbox) as farm:
            warm(farm)
            never_seen(**tested)
            baseline, without, with_test = medians(
                7, import_tensorflow, never_seen, partial(never_seen, **tested), pause=4
            )
        assert results[-1].artifacts[0].link_check.test.status == "passed"
        row(f"What a one-line test adds, in {name}", baseline, with_test - without, 1 / 1.5, steps(results[-1]))


def project(folder):
    """Twenty ops. Each file includes the project's own header first, and that starts with TensorFlow's."""
    sources = folder / "project"
    sources.mkdir()
    compiling, linking = by_hand()
    header = "#pragma once\n#include <vector>\n{}std::vector<int> project_sizes(int count);\n"
    (sources / "ops.h").write_text(header.format('#include "tensorflow/core/framework/op_kernel.h"\n'))
    (sources / ".gitignore").write_text("*.o\n*.so\n")
    (sources / "Makefile").write_text(
        f"ops.so: $(patsubst %.cc,%.o,$(wildcard *.cc))\n\tg++ -shared $^ {' '.join(linking)} -o $@\n"
        f"%.o: %.cc ops.h\n\tg++ -c -fPIC {' '.join(compiling)} $< -o $@\n"
    )

    def write(numbers):
        for number in numbers:
            text = RUNNING_MAX.replace("RunningMax", f"RunningMax{number}")
            (sources / f"op{number}.cc").write_text(f'#include "ops.h"\n{text}static {unique_c()}')

    def make(numbers):
        write(numbers)
        run("make", "-j2", cwd=sources)

    def build(numbers):
        write(numbers)
        on_farm(farm, sources)

    with serve(folder / "data") as farm:
        warm(farm)
        (fresh,) = medians(3, lambda: build(range(FILES)))
        (fresh_by_make,) = medians(1, lambda: make(range(FILES)))
        build([])
        edit_by_make, edit = medians(3, lambda: make([0]), lambda: build([0]))
        (sources / "ops.h").write_text(header.format(""))
        build([])
        (plain_edit,) = medians(3, lambda: build([0]))
    row(f"One file edited, of {FILES}", edit_by_make, edit, 4)
    row("The same with a declaration first", edit_by_make, plain_edit, 1)
    row(f"{FILES} new files", fresh_by_make, fresh, 5)


def cuda(folder):
    source = folder / "scale.cu.cc"
    text = (EXAMPLES / "scale/scale.cu.cc").read_text()
    source.write_text(text)
    compiling, linking = by_hand("tensorflow")
    settings = Settings()
    toolkit, llvm = (
        install_packages(pinned(name), settings.conda_channel, Tools(settings.tools_dir), print)
        for name in ("cuda-12.4/toolkit", "cuda-host/llvm-headers")
    )
    code = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in ARCHITECTURES]
    code.append(f"-gencode=arch=compute_{ARCHITECTURES[-1]},code=compute_{ARCHITECTURES[-1]}")
    nvcc = [
        toolkit / "bin/nvcc",
        "-shared",
        "-Xcompiler=-fPIC",
        "--expt-relaxed-constexpr",
        "-DGOOGLE_CUDA=1",
        "-DNDEBUG",
    ]
    nvcc += [*compiling, f"-I{llvm}/include", *code, "-x", "cu", source, *linking, "-o", folder / "op.so"]
    fields = {"cuda": "12.4", "gpu_architectures": ARCHITECTURES}

    def never_seen(compiler):
        source.write_text(text + unique_c())
        on_farm(farm, source, cuda_compiler=compiler, **fields)

    with serve(folder / "data") as farm:
        warm(farm, cuda_compiler="clang", **fields)
        baseline, by_nvcc = medians(1, lambda: run(*nvcc), lambda: never_seen("nvcc"))
        (by_clang,) = medians(3, lambda: never_seen("clang"))
    row("A CUDA op for five GPUs, by nvcc", baseline, by_nvcc, 1.4)
    row("The same by clang", baseline, by_clang, 10)

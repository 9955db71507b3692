"""Building ops, from the request to the downloaded bytes, against compiling them by hand."""

import os
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

from benchmarks.measurements import medians, row, run
from tests.harness.farms import environment, serve
from tests.harness.ops import RUNNING_MAX, succeeded, unique_c
from tests.harness.pythons import tensorflow_python
from tests.harness.releases import local_release

VERSION = "2.19.1"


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


def command(folder, *arguments, **settings):
    """Run `tffarm` as it is installed."""
    # pip compiles a package when it installs it. An editable install may have no bytecode at all.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    program = Path(sysconfig.get_path("scripts"), "tffarm")
    run(program, *arguments, env=environment(settings) | bytecode, stderr=subprocess.DEVNULL)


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
    row("A new op, in Docker", baseline, in_docker, 8, steps(results[docker.url]))
    row("A new op, in bubblewrap", baseline, in_bwrap, 8, steps(results[bwrap.url]))


def with_no_farm(folder):
    """The whole command, with the embedded farm that an earlier command has left running."""
    source = folder / "running_max.cc"
    source.write_text(RUNNING_MAX)
    compiling, linking = by_hand()
    tffarm = partial(command, folder, data_dir=folder / "data", idle_seconds=60)

    def never_seen():
        source.write_text(RUNNING_MAX + unique_c())
        tffarm("build", source, "--tensorflow", VERSION, "-o", folder / "out")

    tffarm("warm", "--tensorflow", VERSION)
    never_seen()
    times = medians(
        5, lambda: run("g++", "-shared", "-fPIC", *compiling, source, *linking, "-o", folder / "op.so"), never_seen
    )
    tffarm("shutdown")
    row("A new op, with no farm named", *times, 6)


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
                3, import_tensorflow, never_seen, partial(never_seen, **tested), pause=4
            )
        assert results[-1].artifacts[0].link_check.test.status == "passed"
        row(f"What a one-line test adds, in {name}", baseline, with_test - without, 1 / 1.5, steps(results[-1]))

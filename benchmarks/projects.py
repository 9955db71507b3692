"""Projects of many files: new, edited, on another worker, and by their own build systems."""

import shutil
from functools import partial
from pathlib import Path
from uuid import uuid4

from benchmarks.builds import by_hand, on_farm, steps, warm
from benchmarks.measurements import medians, row, run
from tests.harness.farms import serve
from tests.harness.ops import RUNNING_MAX, log_of, unique_c
from tests.harness.projects import PROJECTS, project_sources
from tests.harness.pythons import programs
from tests.harness.releases import local_release
from tests.harness.servers import eventually
from tffarm.disk.tools import Tools
from tffarm.model.kinds import KINDS
from tffarm.settings import Settings

FILES = 20

_HEADER = "#pragma once\n#include <vector>\n{}std::vector<int> project_sizes(int count);\n"
_BUILD_FILE = """cc_binary(
    name = "ops.so",
    srcs = glob(["*.cc", "*.h"]),
    linkshared = True,
    deps = ["@local_config_tf//:libtensorflow_framework", "@local_config_tf//:tf_header_lib"],
)
"""


class Project:
    """Several ops. Each file includes the project's own header first, and that starts with TensorFlow's."""

    def __init__(self, folder, files=FILES):
        self.sources = folder / f"project-of-{files}"
        self.sources.mkdir()
        self.result = None
        (self.sources / "ops.h").write_text(_HEADER.format('#include "tensorflow/core/framework/op_kernel.h"\n'))
        self.edit(*range(files))

    def edit(self, *numbers):
        for number in numbers:
            text = RUNNING_MAX.replace("RunningMax", f"RunningMax{number}")
            (self.sources / f"op{number}.cc").write_text(f'#include "ops.h"\n{text}static {unique_c()}')

    def build(self, farm, *edited, **fields):
        self.edit(*edited)
        self.result = on_farm(farm, self.sources, **fields)

    def make(self, *edited):
        self.edit(*edited)
        run("make", "-j2", cwd=self.sources)


def write_makefile(folder, sources, compiling, linking):
    (folder / ".gitignore").write_text("*.o\n*.so\n")
    (folder / "Makefile").write_text(
        f"ops.so: $(patsubst %.cc,%.o,{sources})\n\tg++ -shared $^ {' '.join(linking)} -o $@\n"
        f"%.o: %.cc $(wildcard *.h)\n\tg++ -c -fPIC {' '.join(compiling)} $< -o $@\n"
    )


def twenty_files(folder):
    project = Project(folder)
    write_makefile(project.sources, "$(wildcard *.cc)", *by_hand())

    def add_a_file():
        (project.sources / f"{uuid4().hex}.h").write_text("int unused();\n")
        project.build(farm)

    with serve(folder / "data") as farm:
        warm(farm)
        (fresh,) = medians(3, lambda: project.build(farm, *range(FILES)))
        (fresh_by_make,) = medians(1, project.make)
        edit_by_make, edit = medians(3, lambda: project.make(0), lambda: project.build(farm, 0))
        row(f"{FILES} new files", fresh_by_make, fresh, 5)
        row(f"One file edited, of {FILES}", edit_by_make, edit, 4, steps(project.result))

        by_make = partial(project.build, farm, command="make -j2")
        by_make()
        edit_by_make, edit = medians(3, lambda: project.make(0), lambda: by_make(0))
        row("The same by `--command make`", edit_by_make, edit, 2.5, steps(project.result))

        project.build(farm)
        (added,) = medians(3, add_a_file)
        compiled = log_of(farm, project.result).count("Compiling ")
        row(
            "A file added, against the first build",
            fresh,
            added,
            float("inf") if compiled else 1,
            f"{compiled} compiled",
        )

        (project.sources / "ops.h").write_text(_HEADER.format(""))
        project.build(farm)
        (plain_edit,) = medians(3, lambda: project.build(farm, 0))
        row("One edited, with a declaration first", edit_by_make, plain_edit, 1)


def second_worker(folder):
    """Each worker has a data folder of its own. They share the database, the store and the machine's tools."""
    project, other = Project(folder), folder / "other.cc"
    shared = {"database_url": f"sqlite:///{folder}/tffarm.db", "storage_url": f"file://{folder}/blobs"}

    def on_a_new_worker():
        with serve(folder / uuid4().hex, **shared) as farm:
            other.write_text(RUNNING_MAX + unique_c())
            on_farm(farm, other)
            return medians(1, lambda: project.build(farm, 0))[0]

    with serve(folder / "first", **shared) as farm:
        warm(farm)
        project.build(farm)
        (on_the_first,) = medians(3, lambda: project.build(farm, 0))
    on_others = sorted(on_a_new_worker() for _ in range(3))
    row("One edit on a second worker, against the first", on_the_first, on_others[1], 1 / 1.5, steps(project.result))


def bazel(folder):
    with serve(folder / "data") as farm:
        warm(farm)
        for files in (1, FILES):
            edit_workspace(farm, Project(folder, files), f"One file edited, of {files} in a Bazel workspace")


def edit_workspace(farm, project, title):
    (project.sources / "WORKSPACE").touch()
    (project.sources / "BUILD").write_text(_BUILD_FILE)
    compile_one = ["g++", "-c", "-fPIC", *by_hand()[0], project.sources / "op0.cc", "-o", "/dev/null"]
    build = partial(project.build, farm, kind="bazel", targets=["//:ops.so"])
    build()
    # The worker archives Bazel's classes once it is idle.
    class_data = Tools(Settings().tools_dir).path("class-data")
    eventually(lambda: any(class_data.glob(f"r{KINDS['bazel'].revision}-*")), "Bazel's classes are archived", 300)
    row(title, *medians(3, lambda: run(*compile_one), lambda: build(0)), 1.2, steps(project.result))


def published(folder):
    """Projects from PyPI, each for the TensorFlow of its day, on a farm that is warm for that and has not seen them."""
    jpeg = programs("libjpeg-turbo")
    never_seen(folder, "sparse-conv", ["-std=c++17"], [])
    never_seen(folder, "jpeg2dct", ["-std=c++11", f"-I{jpeg}/include"], [f"-L{jpeg}/lib", "-ljpeg"])


def never_seen(folder, name, compiling, linking):
    library, results = PROJECTS[name]["library"], []
    request = PROJECTS[name]["request"] | {"packages": library.get("packages", [])}
    release = local_release(request["tensorflow"])
    sources, by_make = (shutil.copytree(project_sources(name), folder / side / name) for side in ("farm", "hand"))
    files = [path.relative_to(sources) for pattern in library["srcs"] for path in sources.glob(pattern)]
    compiling = ["-O2", "-w", "-DNDEBUG", f"-I{release.include_dir}", *compiling]
    linking = [*linking, f"-L{release.package_dir}", f"-l:{release.framework.name}"]
    write_makefile(by_make, " ".join(str(path) for path in files if ".cu" not in path.suffixes), compiling, linking)
    (baseline,) = medians(1, lambda: run("make", "-j2", cwd=by_make))

    headers = Tools(Settings().tools_dir).path("headers")
    with serve(folder / name) as farm:
        warm(farm, tensorflow=request["tensorflow"])
        (folder / "other.c").write_text(unique_c())
        on_farm(farm, folder / "other.c", **request)
        usual = set(headers.iterdir())
        (seconds,) = medians(1, lambda: results.append(on_farm(farm, sources, **request)))
        log = log_of(farm, results[0])
    # The next run must not find the headers that this project asked for.
    for added in set(headers.iterdir()) - usual:
        (shutil.rmtree if added.is_dir() else Path.unlink)(added)
    note = f"{log.count('with a precompiled header')} of {log.count('Compiling ')} files got a precompiled header"
    row(f"{name}, never seen", baseline, seconds, 3, f"{note}; {steps(results[0])}")

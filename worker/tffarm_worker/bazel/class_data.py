"""An archive of Bazel's Java classes, which a JVM maps into memory instead of loading them from the jar.

Bazel starts anew in every sandbox, so that is much of a small build's time. Every build reads the archive, so it is
made in a sandbox that holds nothing submitted, from the classes that a build of the farm's own has needed.
"""

from pathlib import Path, PurePosixPath

from tffarm.model.kinds import KINDS
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools

SAMPLE_WORKSPACE = {
    "WORKSPACE": "",
    "BUILD": """\
cc_library(name = "a", srcs = glob(["*.c"]))
cc_binary(name = "a.so", linkshared = True, deps = [":a", "@local_config_tf//:tf_header_lib"])
""",
    "a.c": "int a;\n",
}
SAMPLE_TARGETS = ["//:a.so"]

_CLASS_LIST = "classes.lst"
_ARCHIVE = "classes.jsa"


def entry_of(bazel: Installation) -> str:
    """Return the name of the archive's folder in the tools folder. It stays empty if the JVM can make none."""
    return f"class-data/r{KINDS['bazel'].revision}-{bazel.prefix.name}"


def options_to_use(tools: BuildTools, bazel: Installation) -> list[str]:
    """Return the JVM's options that use the archive, if there is one. A JVM that it does not suit ignores it."""
    folder = tools.folder.find(entry_of(bazel))
    if not (folder and (folder / _ARCHIVE).exists()):
        return []
    return [f"-XX:SharedArchiveFile={tools.path(folder / _ARCHIVE)}", "-Xshare:auto", "-Xlog:cds=off"]


def options_to_record(shell: Shell) -> list[str]:
    return [f"-XX:DumpLoadedClassList={shell.work / _CLASS_LIST}"]


def save_archive(shell: Shell, bazel: Installation, jar: PurePosixPath, folder: Path) -> None:
    """Archive the classes that a Bazel with `options_to_record` has loaded."""
    options = ["-Xshare:dump", f"-XX:SharedClassListFile={_CLASS_LIST}", f"-XX:SharedArchiveFile={_ARCHIVE}"]
    if shell.run([bazel.java_home / "bin/java", *options, "-cp", jar], stdout=lambda data: None).succeeded:
        shell.copy_out({_ARCHIVE: folder / _ARCHIVE})

"""What genrules, repository rules and the prebuilt tools that they download expect of a Linux machine."""

from tffarm.disk.tar import Link
from tffarm.farm.planning.machine import PROGRAMS
from tffarm.targets.bazel import LIBRARIES
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import Shell
from tffarm_worker.toolchain.usr import usual_files

_USUAL_LIBRARIES = ("libcrypt.so.1", "libz.so.1")


def fill_usr(context: BuildContext, shell: Shell, bazel: Installation) -> None:
    """Give the usual programs and runtime libraries to a sandbox that has an empty /usr."""
    tools = context.tools
    tools.require_pins(context.plan.toolchain, "command")
    libraries = [tools.packages(LIBRARIES) / "lib" / name for name in _USUAL_LIBRARIES]
    files = usual_files(tools, tools.packages(PROGRAMS), libraries) | {"bin/python3": Link(bazel.python)}
    shell.copy_into(files, str(shell.usr))

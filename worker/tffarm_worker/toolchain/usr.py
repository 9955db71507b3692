"""The /usr of a sandbox, for build files that name programs by their usual paths and run prebuilt tools."""

from collections.abc import Iterable
from pathlib import Path

from tffarm.disk.tar import Link
from tffarm.platforms import Platform
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.clang import prepare_target_libraries

_BINUTILS_PREFIX = "x86_64-conda-linux-gnu-"
_RUNTIMES = ("libstdc++.so.6", "libgcc_s.so.1")


def native_sysroot(tools: BuildTools) -> Path:
    platform = Platform.LINUX_X86_64
    return prepare_target_libraries(tools, platform) / platform.traits.triple / "sysroot"


def usual_files(tools: BuildTools, programs: Path, libraries: Iterable[Path] = ()) -> dict[str, str | Link]:
    """Return the links, by their paths in /usr, to a prefix's programs, the C++ runtime and further `libraries`."""
    root = tools.packages("cpu/root")
    paths = [*(root / "bin").iterdir(), *(programs / "bin").iterdir()]
    # Without it, `make -j$(getconf _NPROCESSORS_ONLN)` would start every compiler at once.
    paths.append(native_sysroot(tools) / "usr/bin/getconf")
    files: dict[str, str | Link] = {
        f"bin/{path.name.removeprefix(_BINUTILS_PREFIX)}": Link(tools.path(path))
        for path in paths
        # That Python is the farm's own, and has no TensorFlow.
        if not path.name.startswith(("python", "pydoc", "idle", "2to3"))
    }
    files |= {"bin/sh": Link("bash"), "bin/gmake": Link("make")}
    files["lib/locale"] = Link(tools.path(root / "x86_64-conda-linux-gnu/sysroot/usr/lib64/locale"))
    shared = [*(root / "lib" / name for name in _RUNTIMES), *libraries]
    return files | {f"lib64/{path.name}": Link(tools.path(path)) for path in shared}

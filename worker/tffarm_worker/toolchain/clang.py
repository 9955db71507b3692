"""Installing the pinned clang for one platform. Nothing here depends on TensorFlow."""

from pathlib import Path

from tffarm.platforms import MACOS, Platform
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver.config import Clang
from tffarm_worker.toolchain.macos import prepare_sdk


def prepare_target_libraries(tools: BuildTools, platform: Platform) -> Path:
    """Return the prefix, on this machine, of the C and C++ libraries to build against."""
    return tools.packages(f"cpu/{platform}")


def prepare_clang(tools: BuildTools, platform: Platform) -> Clang:
    programs = tools.path(tools.packages("cpu/clang")) / "bin"
    prefix = tools.path(prepare_target_libraries(tools, platform))
    triple = platform.traits.triple
    if platform.system is MACOS:
        flags = ["-isysroot", str(tools.path(prepare_sdk(tools))), "-stdlib++-isystem", f"{prefix}/include/c++/v1"]
    else:
        flags = [f"--sysroot={prefix}/{triple}/sysroot", f"--gcc-toolchain={prefix}"]
    return Clang(
        platform=platform,
        program=str(programs / "clang-18"),
        target_flags=["--no-default-config", f"--target={triple}", *flags],
        linker=str(programs / platform.system.linker),
    )

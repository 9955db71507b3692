"""The pinned clang, set up for one platform. Nothing here depends on TensorFlow."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tffarm.platforms import MACOS, Platform
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.macos import prepare_sdk


@dataclass(frozen=True, kw_only=True)
class Clang:
    platform: Platform
    program: PurePosixPath
    target_flags: list[str]
    linker: PurePosixPath
    target_prefix: Path
    """The folder of this machine with the C and C++ libraries to build against."""

    @property
    def compile(self) -> list[str]:
        return [str(self.program), *self.target_flags]

    @property
    def link(self) -> list[str]:
        return [*self.compile, "-Qunused-arguments", "-fuse-ld=lld", f"--ld-path={self.linker}"]


def prepare_clang(tools: BuildTools, platform: Platform) -> Clang:
    programs = tools.path(tools.packages("cpu/clang")) / "bin"
    prefix = tools.packages(f"cpu/{platform}")
    triple = platform.traits.triple
    if platform.system is MACOS:
        flags = [
            *("-isysroot", str(tools.path(prepare_sdk(tools)))),
            *("-stdlib++-isystem", str(tools.path(prefix) / "include/c++/v1")),
        ]
    else:
        flags = [f"--sysroot={tools.path(prefix) / triple / 'sysroot'}", f"--gcc-toolchain={tools.path(prefix)}"]
    return Clang(
        platform=platform,
        program=programs / "clang-18",
        target_flags=["--no-default-config", f"--target={triple}", *flags],
        linker=programs / platform.system.linker,
        target_prefix=prefix,
    )

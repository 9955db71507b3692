"""The farm's clang, aimed at a platform. Nothing here depends on TensorFlow."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tffarm.platforms import MACOS
from tffarm_worker.context.build import BuildContext
from tffarm_worker.toolchain.macos import prepare_sdk


@dataclass(frozen=True, kw_only=True)
class Clang:
    program: PurePosixPath
    target_flags: list[str]
    linker: PurePosixPath
    target_prefix: Path
    """The C and C++ libraries to build against, on this machine."""

    @property
    def compile(self) -> list[str]:
        return [str(self.program), *self.target_flags]

    @property
    def link(self) -> list[str]:
        return [*self.compile, "-Qunused-arguments", "-fuse-ld=lld", f"--ld-path={self.linker}"]


def prepare_clang(context: BuildContext) -> Clang:
    platform = context.plan.target.platform
    programs = context.tools.path(context.tools.packages("cpu/clang")) / "bin"
    prefix = context.tools.packages(f"cpu/{platform}")
    triple = platform.traits.triple
    if platform.system is MACOS:
        flags = [
            *("-isysroot", str(context.tools.path(prepare_sdk(context)))),
            *("-stdlib++-isystem", str(context.tools.path(prefix) / "include/c++/v1")),
        ]
    else:
        flags = [
            f"--sysroot={context.tools.path(prefix) / triple / 'sysroot'}",
            f"--gcc-toolchain={context.tools.path(prefix)}",
        ]
    return Clang(
        program=programs / "clang-18",
        target_flags=["--no-default-config", f"--target={triple}", *flags],
        linker=programs / platform.system.linker,
        target_prefix=prefix,
    )

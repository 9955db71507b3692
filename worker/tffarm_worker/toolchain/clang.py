"""The farm's clang, aimed at a platform. Nothing here depends on TensorFlow."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tffarm_worker.context.build import BuildContext
from tffarm_worker.toolchain.macos import prepare_sdk

_OLDEST_MACOS = {"arm64": "12.0", "x86_64": "10.15"}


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
    programs = context.path(context.packages("cpu/clang")) / "bin"
    prefix = context.packages(f"cpu/{platform}")
    if platform.is_macos:
        flags = [
            f"--target={platform.machine}-apple-macos{_OLDEST_MACOS[platform.machine]}",
            *("-isysroot", str(context.path(prepare_sdk(context)))),
            *("-stdlib++-isystem", str(context.path(prefix) / "include/c++/v1")),
        ]
    else:
        triple = f"{platform.machine}-conda-linux-gnu"
        flags = [
            f"--target={triple}",
            f"--sysroot={context.path(prefix) / triple / 'sysroot'}",
            f"--gcc-toolchain={context.path(prefix)}",
        ]
    return Clang(
        program=programs / "clang-18",
        target_flags=["--no-default-config", *flags],
        linker=programs / ("ld64.lld" if platform.is_macos else "ld.lld"),
        target_prefix=prefix,
    )

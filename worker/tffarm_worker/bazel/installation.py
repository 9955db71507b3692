"""A pinned Bazel, and the programs that builds expect to find beside it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from packaging.version import Version

from tffarm_worker.context.tools import BuildTools

BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "readelf", "strip")

_FAR_FUTURE = datetime(2100, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True, kw_only=True)
class Installation:
    """An installed Bazel. Its paths are the sandbox's."""

    version: str
    prefix: PurePosixPath
    install_base: PurePosixPath
    programs: PurePosixPath
    aliases: PurePosixPath
    """The folder with `bazel` and the binutils under their usual names."""

    @property
    def major(self) -> int:
        return Version(self.version).major

    @property
    def python(self) -> PurePosixPath:
        return self.programs / "python3"

    @property
    def patchelf(self) -> PurePosixPath:
        return self.programs / "patchelf"

    @property
    def java_home(self) -> PurePosixPath:
        return self.prefix / "lib/jvm"

    @property
    def search_path(self) -> str:
        return f"{self.aliases}:{self.programs}:/usr/bin:/bin"

    def binutil(self, name: str) -> PurePosixPath:
        return self.aliases / name


def install_bazel(tools: BuildTools, version: str, planned_digests: Mapping[str, str]) -> Installation:
    """Install a version of Bazel, provided that this worker pins the same packages as the plan."""
    tools.require_pins(planned_digests, "bazel")
    prefix, programs = tools.packages(f"bazel/{version}"), tools.packages("bazel/programs")
    # Unpacked anywhere else, Bazel's helper programs would not find their libraries.
    install_base = next(prefix.glob("share/bazel/install/*/install_base_key")).parent
    postdate(install_base)

    def make(folder: Path) -> None:
        targets = {name: programs / f"bin/x86_64-conda-linux-gnu-{name}" for name in BINUTILS}
        # The package's own `bazel` is a script that splits its arguments at spaces.
        for name, target in (targets | {"bazel": prefix / "bin/bazel-real"}).items():
            (folder / name).symlink_to(os.path.relpath(target, folder))

    return Installation(
        version=version,
        prefix=tools.path(prefix),
        install_base=tools.path(install_base),
        programs=tools.path(programs) / "bin",
        aliases=tools.path(tools.once(f"bazel-aliases/{prefix.name}-{programs.name}", make, kind="bazel")),
    )


def postdate(install_base: Path) -> None:
    """Date Bazel's files far ahead. It reports them as corrupt unless they are dated nine years from now."""
    last = install_base / "install_base_key"
    if last.stat().st_mtime < _FAR_FUTURE:
        for path in sorted(install_base.rglob("*"), key=lambda path: path == last):
            os.utime(path, (_FAR_FUTURE, _FAR_FUTURE))

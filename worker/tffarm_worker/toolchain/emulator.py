"""The emulator that runs another processor's programs in a sandbox."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from tffarm.platforms import Platform
from tffarm_worker.context.tools import BuildTools


@dataclass(frozen=True)
class Emulator:
    """qemu, and the C library of the programs that it runs. Its paths are the sandbox's."""

    program: PurePosixPath
    sysroot: PurePosixPath

    @property
    def command(self) -> list[str]:
        return [str(self.program), "-L", str(self.sysroot)]


def prepare_emulator(tools: BuildTools, platform: Platform) -> Emulator:
    traits = platform.traits
    assert traits.emulator
    qemu = tools.path(tools.packages("cpu/qemu"))
    return Emulator(qemu / "bin" / traits.emulator, qemu / traits.triple / "sysroot")

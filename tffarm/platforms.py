"""The platforms that the farm builds for, and their names in other tools."""

import re
from enum import StrEnum

from tffarm.errors import InvalidInputError


class Platform(StrEnum):
    LINUX_X86_64 = "linux-x86_64"
    LINUX_AARCH64 = "linux-aarch64"
    MACOS_ARM64 = "macos-arm64"
    MACOS_X86_64 = "macos-x86_64"

    @classmethod
    def parse(cls, name: str) -> "Platform":
        known = ", ".join(cls)
        if name.lower().startswith("win"):
            raise InvalidInputError(
                "Windows cannot be built for: an op there needs Microsoft's C++ library and SDK, which the farm may "
                f"not redistribute. Under WSL 2, use linux-x86_64. The platforms are {known}."
            )
        try:
            return cls(name)
        except ValueError:
            raise InvalidInputError(f"Unknown platform {name!r}. The platforms are {known}.") from None

    @property
    def is_macos(self) -> bool:
        return self.startswith("macos")

    @property
    def machine(self) -> str:
        return self.partition("-")[2]

    @property
    def conda_subdir(self) -> str:
        return f"{'osx' if self.is_macos else 'linux'}-{self.machine.removeprefix('x86_')}"

    @property
    def library_suffix(self) -> str:
        return ".dylib" if self.is_macos else ".so"

    def has_wheel(self, filename: str) -> bool:
        system = "macosx" if self.is_macos else "(many)?linux"
        return re.search(rf"-{system}[^-]*_{self.machine}\.whl$", filename) is not None

"""The platforms that the farm builds for: one row of facts for each."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from tffarm.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class System:
    """The facts that all platforms of one operating system share."""

    name: str
    """The value of `platform.system()`, and of pip's marker `platform_system`."""
    binary_format: Literal["ELF", "Mach-O"]
    linker: str
    library_suffix: str
    versioned_library: str
    """The file name of a shared library with a version, as a template."""
    wheel_tag: str
    """A pattern for the start of a wheel's platform tag."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """One row of the table of platforms."""

    system: System
    machine: str
    triple: str
    """The value of clang's `--target`."""
    conda_subdir: str
    distributions: tuple[str, ...]
    """The names under which TensorFlow is published for it, smallest first. An index cannot be asked for them."""
    nightlies: tuple[str, ...]
    """The same for its nightly builds."""
    is_native: bool = False
    """Whether it is the workers' own platform, the only one for which they run CUDA's tools and Bazel."""
    emulator: str | None = None
    """The program of the pinned set `cpu/qemu` that runs its load tests."""
    tail_call: str | None = None
    """The instruction that jumps to another library's function, as a template. Only ELF platforms need it."""
    oldest_macos: str | None = None
    """The oldest macOS that a wheel's tag may name."""

    @property
    def all_distributions(self) -> tuple[str, ...]:
        return self.distributions + self.nightlies


LINUX = System(
    name="Linux",
    binary_format="ELF",
    linker="ld.lld",
    library_suffix=".so",
    versioned_library="{stem}.so.{version}",
    wheel_tag="(many)?linux",
)
MACOS = System(
    name="Darwin",
    binary_format="Mach-O",
    linker="ld64.lld",
    library_suffix=".dylib",
    versioned_library="{stem}.{version}.dylib",
    wheel_tag="macosx",
)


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
    def traits(self) -> Traits:
        return _TABLE[self]

    @property
    def system(self) -> System:
        return self.traits.system

    def library_name(self, stem: str, version: str | None = None) -> str:
        """The file name of a shared library, such as `libfoo.so.2` or `libfoo.2.dylib`."""
        if version is None:
            return stem + self.system.library_suffix
        return self.system.versioned_library.format(stem=stem, version=version)

    def has_wheel(self, filename: str) -> bool:
        return re.search(rf"-{self.system.wheel_tag}[^-]*_{self.traits.machine}\.whl$", filename) is not None


_TABLE = {
    Platform.LINUX_X86_64: Traits(
        system=LINUX,
        machine="x86_64",
        triple="x86_64-conda-linux-gnu",
        conda_subdir="linux-64",
        distributions=("tensorflow-cpu", "tensorflow", "tensorflow-gpu"),
        nightlies=("tf-nightly-cpu", "tf-nightly", "tf-nightly-gpu"),
        is_native=True,
        tail_call="jmp {}@PLT",
    ),
    Platform.LINUX_AARCH64: Traits(
        system=LINUX,
        machine="aarch64",
        triple="aarch64-conda-linux-gnu",
        conda_subdir="linux-aarch64",
        distributions=("tensorflow", "tensorflow-cpu-aws", "tensorflow-aarch64"),
        nightlies=("tf-nightly", "tf-nightly-cpu-aws"),
        emulator="qemu-execve-aarch64",
        tail_call="b {}",
    ),
    Platform.MACOS_ARM64: Traits(
        system=MACOS,
        machine="arm64",
        triple="arm64-apple-macos12.0",
        conda_subdir="osx-arm64",
        distributions=("tensorflow", "tensorflow-macos"),
        nightlies=("tf-nightly", "tf-nightly-macos"),
        oldest_macos="11",
    ),
    Platform.MACOS_X86_64: Traits(
        system=MACOS,
        machine="x86_64",
        triple="x86_64-apple-macos10.15",
        conda_subdir="osx-64",
        distributions=("tensorflow-cpu", "tensorflow", "tensorflow-macos"),
        nightlies=("tf-nightly-cpu", "tf-nightly"),
        oldest_macos="10.9",
    ),
}

"""What a binary is checked against: a TensorFlow release, nothing at all, or a real place."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.report import CheckTarget
from tffarm.linkcheck.tables.cuda import parse_gpu
from tffarm.linkcheck.tables.libraries import FRAMEWORK, TENSORFLOW_LIBRARY
from tffarm.linkcheck.tables.systems import System, parse_system
from tffarm.platforms import Platform

PLATFORMS = tuple(platform.value for platform in Platform)


@dataclass(frozen=True, kw_only=True)
class TensorFlow:
    """TensorFlow's native libraries. In a Python package, they are already loaded when an op is."""

    folder: Path
    version: str | None
    distribution: str | None = None
    is_package: bool = True

    def library_paths(self) -> list[Path]:
        """The framework library comes first."""
        paths = [*self.folder.glob("lib*"), *self.folder.glob("python/*_pywrap_tensorflow_*")]
        paths = [path for path in paths if TENSORFLOW_LIBRARY.match(path.name) and path.is_file()]
        return sorted(paths, key=lambda path: (not path.name.startswith(FRAMEWORK), len(path.parts), path.name))

    def __str__(self) -> str:
        if self.version is None:
            return f"the TensorFlow in {self.folder}"
        return f"{self.distribution or 'TensorFlow'} {self.version}"


@dataclass(frozen=True, kw_only=True)
class Environment:
    """A folder or an environment on this machine. A library that is not found from there is missing."""

    location: Path
    folders: Sequence[Path] = ()  # searched as LD_LIBRARY_PATH is
    system_platform: str | None = None  # For any other platform, the system's libraries are assumed.
    system_libraries: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # the loader's cache
    system_folders: Sequence[Path] = ()
    is_folder: bool = False  # The loader looks into `location` only when told to.

    def holds(self, library: Path | None) -> bool:
        """Whether `library` was found in the folder that the check was pointed at."""
        return bool(self.is_folder and library and library.parent in self.folders and self.location in library.parents)


@dataclass(frozen=True, kw_only=True)
class Against:
    """Without a `place`, nothing of the checking machine is read, so every machine gives the same report."""

    platform: str
    any_platform: bool = False  # None was asked for: a binary is checked for its own, if that is a known one.
    tensorflow: TensorFlow | None = None
    environment: Environment | None = None
    cuda: str | None = None
    gpu: int | None = None
    system: System | None = None

    def __post_init__(self) -> None:
        if self.platform not in PLATFORMS:
            raise InvalidInputError(f"Unknown platform {self.platform!r}. Use one of: {', '.join(PLATFORMS)}.")
        if self.system and not self.platform.startswith(self.system.kernel):
            raise InvalidInputError(f"{self.system.name} is not a system for the platform {self.platform}.")
        if self.cuda is not None and not re.fullmatch(r"\d+(\.\d+){0,2}", self.cuda):
            raise InvalidInputError(f"{self.cuda!r} is not a CUDA version. Give one such as 12.4.")

    @classmethod
    def release(cls, package_dir: Path, *, version: str, distribution: str, platform: str) -> Self:
        """`package_dir` is the `tensorflow/` folder of an unpacked wheel."""
        tensorflow = TensorFlow(folder=package_dir, version=version, distribution=distribution)
        return cls(platform=platform, tensorflow=tensorflow)

    @classmethod
    def standalone(cls, *, platform: str) -> Self:
        """The binary must find all but the system's libraries and CUDA through its own run paths."""
        return cls(platform=platform)

    def on_machine(self, *, cuda: str | None = None, gpu: str | None = None, os: str | None = None) -> Self:
        """Also check for a CUDA toolkit, a GPU and an operating system release."""
        system = parse_system(os) if os else None
        platform = "macos-arm64" if self.any_platform and system and system.kernel == "macos" else self.platform
        return replace(self, platform=platform, cuda=cuda, gpu=parse_gpu(gpu) if gpu else None, system=system)

    def for_platform(self, platform: str) -> Self:
        """Settle `any_platform`, as far as the operating system allows."""
        possible = platform in PLATFORMS and platform.startswith(self.system.kernel if self.system else "")
        return replace(self, platform=platform if possible else self.platform, any_platform=False)

    @property
    def reads_system(self) -> bool:
        return bool(self.environment and self.environment.system_platform == self.platform)

    def summary(self) -> CheckTarget:
        return CheckTarget(
            platform=self.platform,
            tensorflow=(self.tensorflow.version or "unknown") if self.tensorflow else None,
            distribution=self.tensorflow.distribution if self.tensorflow else None,
            location=str(self.environment.location) if self.environment else None,
            cuda=self.cuda,
            gpu=f"sm_{self.gpu}" if self.gpu else None,
            os=self.system.name if self.system else None,
        )

"""Sets of conda packages, pinned by file name and digest."""

import hashlib
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from tffarm.targets.wheel import Wheel

IMAGES_DIR = Path(__file__).parent.parent / "images"

OPENMP = "cpu/openmp-linux-x86_64"
"""The pinned set that a project's own build system always has, since nobody can tell whether it will use OpenMP."""

_PIN = re.compile(
    r"(?P<subdir>[^/]+)/(?P<file>(?P<name>.+)-(?P<version>[^-]+)-(?P<build>[^-]+)\.(conda|tar\.bz2))#(?P<sha256>\w+)"
)


class Pin(NamedTuple):
    """One file of a conda package."""

    subdir: str
    file: str
    name: str
    version: str
    build: str
    sha256: str

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _PIN.fullmatch(text)
        assert parts, text
        return cls(**parts.groupdict())

    @property
    def spec(self) -> str:
        """The spec that only this build satisfies."""
        return f"{self.name} =={self.version} {self.build}"


class PackageSet(BaseModel, frozen=True):
    name: str
    packages: tuple[str, ...]
    """The pins, each as `subdir/filename#sha256` relative to the channel."""

    @property
    def pins(self) -> list[Pin]:
        return list(map(Pin.parse, self.packages))

    @property
    def digest(self) -> str:
        return hashlib.sha256("\n".join(self.packages).encode()).hexdigest()

    @property
    def label(self) -> str:
        return f"{self.name.replace('/', '-')}-{self.digest[:12]}"


@cache
def pinned_sets(image: str) -> dict[str, PackageSet]:
    """Return the package sets of images/<image>.lock, by name."""
    lock = tomllib.loads((IMAGES_DIR / f"{image}.lock").read_text("utf-8"))
    return {part: PackageSet(name=f"{image}/{part}", packages=packages) for part, packages in lock.items()}


def pinned(name: str) -> PackageSet:
    """Return the package set with this full name, such as `cuda-12.4/cublas`."""
    image, _, part = name.partition("/")
    return pinned_sets(image)[part]


@cache
def macos_sdk_wheel() -> Wheel:
    return Wheel.model_validate(tomllib.loads((IMAGES_DIR / "macos.toml").read_text("utf-8")))

"""A Python environment around one TensorFlow wheel: what is wanted of it, and the exact files that it has."""

import hashlib
from collections.abc import Iterable
from typing import Self

from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import BaseModel, Field

from tffarm.platforms import Platform
from tffarm.targets.packages import PackageSet
from tffarm.targets.wheel import Wheel

OLDEST_PYTHON = Version("3.6")
"""The oldest that the farm can run."""

_TENSORFLOWS = {
    *(name for platform in Platform for name in platform.traits.all_distributions),
    *("intel-tensorflow", "tensorflow-intel", "tensorflow-rocm"),
}


def is_tensorflow(name: str) -> bool:
    """Return whether a distribution is TensorFlow itself, under any of its names."""
    return canonicalize_name(name) in _TENSORFLOWS


class EnvironmentSpec(BaseModel, frozen=True):
    """What is wanted of a Python environment."""

    tensorflow: Wheel
    python: str
    platform: Platform = Platform.LINUX_X86_64
    requirements: tuple[str, ...] = ()
    """pip's requirements besides TensorFlow, and besides pip, setuptools and wheel, which every environment has."""
    newest: tuple[str, ...] = ()
    """The distributions to take in their newest version, and not in that of TensorFlow's day."""
    declared: tuple[str, ...] = Field(default=(), exclude_if=lambda declared: not declared)
    """What TensorFlow itself requires, if no index can be asked about it."""
    conda: PackageSet | None = Field(default=None, exclude_if=lambda packages: packages is None)
    """If TensorFlow is conda's, its native packages. It then comes with the interpreter, and is none of the wheels."""

    def with_requirements(self, more: Iterable[str]) -> Self:
        return self.model_copy(update={"requirements": tuple(sorted({*self.requirements, *more}))})


class Emulation(BaseModel, frozen=True):
    """What an environment needs besides, if it is for another processor than the worker's."""

    platform: Platform
    native_interpreter: PackageSet
    """The same Python for the worker's processor. It compiles the bytecode, which is the same for all."""


class Environment(BaseModel, frozen=True):
    """A Python for Linux, and the exact wheels to install for it."""

    python: str
    """Its version, such as 3.11."""
    interpreter: PackageSet
    wheels: tuple[Wheel, ...]
    emulation: Emulation | None = Field(default=None, exclude_if=lambda emulation: emulation is None)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def label(self) -> str:
        return f"python-{self.python}-{self.digest[:12]}"

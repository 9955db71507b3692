"""One build of TensorFlow, wherever it comes from, and what planning knows of it."""

import re
from typing import Final, Self

from packaging.utils import canonicalize_name
from pydantic import AliasChoices, BaseModel, Field

from tffarm.results import SOURCE_DISTRIBUTION
from tffarm.targets.packages import PackageSet
from tffarm.targets.wheel import Wheel, built_label, upload_label

UPLOAD_DISTRIBUTION: Final = "upload"
"""What a target has in place of a distribution's name, when its TensorFlow was uploaded under whatever name."""
CONDA_DISTRIBUTION: Final = "conda-forge"

_MAX_ARCHITECTURES = 64


def is_conda(distribution: str | None) -> bool:
    """Return whether a request's `distribution` asks for conda-forge's TensorFlow."""
    return canonicalize_name(distribution or "") == CONDA_DISTRIBUTION


class Origin(BaseModel, frozen=True):
    """The headers and libraries of one TensorFlow: a wheel, conda packages, or an archive in the farm's blob store."""

    distribution: str
    version: str
    filename: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """Its name on the package index or in the conda channel, or that of a compiled wheel. An archive has none."""
    sha256: str
    """The digest of its file, or the id of an upload."""
    packages: PackageSet | None = Field(default=None, exclude_if=lambda packages: packages is None)
    """For a conda package, that package and those that it depends on."""

    @classmethod
    def of(cls, wheel: Wheel) -> Self:
        return cls(**dict(wheel))

    @property
    def is_wheel(self) -> bool:
        """Whether it is a wheel on the package index."""
        return self.filename is not None and self.packages is None and not self.is_built

    @property
    def is_built(self) -> bool:
        """Whether the farm compiled it."""
        return self.distribution == SOURCE_DISTRIBUTION

    @property
    def upload(self) -> str | None:
        """Its id, if it was uploaded."""
        return self.sha256 if self.distribution == UPLOAD_DISTRIBUTION else None

    @property
    def conda_build(self) -> str | None:
        """Its build string, if it is a conda package."""
        return next(pin.build for pin in self.packages.pins if pin.file == self.filename) if self.packages else None

    @property
    def wheel(self) -> Wheel:
        assert self.is_wheel
        return Wheel(**self.model_dump())

    @property
    def blobs(self) -> list[str]:
        """The digests of the blobs that a worker reads in order to unpack it. An upload keeps its own stored."""
        return [self.sha256] if self.is_built else []

    @property
    def label(self) -> str:
        if self.upload:
            return upload_label(self.upload)
        if self.is_built:
            return built_label(self.sha256)
        return f"{self.distribution}-{self.version}-{(self.packages.digest if self.packages else self.sha256)[:12]}"

    def __str__(self) -> str:
        """Name its file, as a build's provenance does."""
        return self.filename or (UPLOAD_DISTRIBUTION if self.upload else "libtensorflow.tar.gz")


class ReleaseCuda(BaseModel, frozen=True):
    """The CUDA version and GPU architectures of a CUDA build of TensorFlow, as far as its files state them."""

    version: str | None
    architectures: list[str]

    @classmethod
    def read(cls, build_info: str, config: str) -> Self | None:
        """Parse the texts of build_info.py and cuda_config.h. Return None for a build without CUDA."""
        if not re.search(r"is_cuda_build\W+True", build_info):
            return None
        # build_info.py names the version and the GPUs only from 2.3 to 2.21, and cuda_config.h covers the others.
        number = r"([0-9]{1,3}\.[0-9]{1,3})"
        version = re.search(rf"cuda_version\W+{number}", build_info) or re.search(f'TF_CUDA_VERSION "{number}', config)
        listed = re.search(r"cuda_compute_capabilities\W{1,20}(.{0,2000}?)\]", build_info)
        listed = listed or re.search(r"_CAPABILITIES (.*)", config)
        numbers = re.findall(r"[0-9]{2,3}", listed[1].replace(".", ""))[:_MAX_ARCHITECTURES] if listed else []
        return cls(version=version[1] if version else None, architectures=[f"sm_{number}" for number in numbers])


class Release(BaseModel, frozen=True):
    """A TensorFlow that can be built for."""

    origin: Origin = Field(validation_alias=AliasChoices("origin", "wheel"))
    """Stored metadata caches have it as `wheel`."""
    cuda: ReleaseCuda | None
    has_standalone_runtime: bool
    """Whether the C API is in a library that loads without Python."""
    yanked: str | None = None
    """The reason, which may be empty, if its wheel is yanked from the index. Otherwise None."""

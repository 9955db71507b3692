"""One build of TensorFlow, wherever it comes from, and what planning knows of it."""

from typing import Final, Self

from pydantic import AliasChoices, BaseModel, Field

from tffarm.targets.packages import PackageSet
from tffarm.targets.wheel import Wheel

SOURCE_DISTRIBUTION: Final = "from-source"
"""What a target has in place of a distribution's name, when the farm compiled its TensorFlow."""


class Origin(BaseModel, frozen=True):
    """The headers and libraries of one TensorFlow: a wheel, conda packages, or an archive in the farm's blob store."""

    distribution: str
    version: str
    filename: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """Its name on the package index or in the conda channel. An archive in the blob store has none."""
    sha256: str
    packages: PackageSet | None = Field(default=None, exclude_if=lambda packages: packages is None)
    """For a conda package, that package and those that it depends on."""

    @classmethod
    def of(cls, wheel: Wheel) -> Self:
        return cls(**dict(wheel))

    @property
    def is_wheel(self) -> bool:
        """Whether it is a wheel on the package index."""
        return self.filename is not None and self.packages is None

    @property
    def wheel(self) -> Wheel:
        assert self.is_wheel
        return Wheel(**self.model_dump())

    @property
    def blobs(self) -> list[str]:
        """The digests of the blobs that a worker reads in order to unpack it."""
        return [] if self.filename else [self.sha256]

    @property
    def label(self) -> str:
        return f"{self.distribution}-{self.version}-{(self.packages.digest if self.packages else self.sha256)[:12]}"

    def __str__(self) -> str:
        """Name its file, as a build's provenance does."""
        return self.filename or "libtensorflow.tar.gz"


class ReleaseCuda(BaseModel, frozen=True):
    """The CUDA version and GPU architectures of a CUDA build of TensorFlow, as far as its files state them."""

    version: str | None
    architectures: list[str]


class Release(BaseModel, frozen=True):
    """A TensorFlow that can be built for."""

    origin: Origin = Field(validation_alias=AliasChoices("origin", "wheel"))
    """Stored metadata caches have it as `wheel`."""
    cuda: ReleaseCuda | None
    has_standalone_runtime: bool
    """Whether the C API is in a library that loads without Python."""
    yanked: str | None = None
    """The reason, which may be empty, if its wheel is yanked from the index. Otherwise None."""

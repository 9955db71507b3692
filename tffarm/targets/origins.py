"""Where the headers and libraries of a TensorFlow come from."""

from typing import Annotated, Final, Literal

from pydantic import BaseModel, Field

from tffarm.targets.wheel import Wheel

SOURCE_DISTRIBUTION: Final = "from-source"
"""What a target has in place of a distribution's name, when the farm compiled its TensorFlow."""


class BuiltArchive(BaseModel, frozen=True):
    """The libtensorflow.tar.gz of an earlier source build, which lies in the farm's blob store."""

    distribution: Literal["from-source"] = SOURCE_DISTRIBUTION
    version: str
    sha256: str

    @property
    def filename(self) -> str:
        return "libtensorflow.tar.gz"

    @property
    def label(self) -> str:
        return f"{self.distribution}-{self.version}-{self.sha256[:12]}"


Origin = Annotated[BuiltArchive | Wheel, Field(union_mode="left_to_right")]
"""Each origin has a `distribution`, `version`, `filename`, `sha256` and `label`.

`Wheel` takes any distribution's name, so it comes last.
"""


def blobs_of(origin: Origin | None) -> list[str]:
    """Return the digests of the blobs that a worker reads in order to unpack this TensorFlow."""
    return [origin.sha256] if isinstance(origin, BuiltArchive) else []

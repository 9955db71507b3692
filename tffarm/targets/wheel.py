"""One wheel on the package index, by name and digest. Where it is served from is no part of it."""

from pydantic import BaseModel, Field


def upload_label(upload_id: str) -> str:
    """Name an upload's folders. Its uploader chooses its bytes, so only the whole digest tells it from another."""
    return f"upload-{upload_id}"


def built_label(sha256: str) -> str:
    """Name the folders of a TensorFlow that the farm compiled. Its submitter's patches choose its bytes too."""
    return f"from-source-{sha256}"


class Wheel(BaseModel, frozen=True):
    distribution: str
    version: str
    filename: str
    """Empty for an uploaded TensorFlow in a Python environment. Its `sha256` is then the upload's id."""
    sha256: str
    is_built: bool = Field(default=False, exclude_if=lambda is_built: not is_built)
    """Whether it is a TensorFlow that the farm compiled, and so lies in the blob store."""

    @property
    def is_upload(self) -> bool:
        return not self.filename

    @property
    def is_on_index(self) -> bool:
        return not (self.is_upload or self.is_built)

    @property
    def label(self) -> str:
        if self.is_upload:
            return upload_label(self.sha256)
        if self.is_built:
            return built_label(self.sha256)
        return f"{self.distribution}-{self.version}-{self.sha256[:12]}"


class ListedWheel(BaseModel, frozen=True):
    """A wheel as the index lists it, which may be without a digest."""

    distribution: str
    version: str
    filename: str
    sha256: str | None = None
    yanked: str | None = None
    """The reason, which may be empty, if its publisher has withdrawn it."""

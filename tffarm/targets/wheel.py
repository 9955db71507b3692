"""One wheel on the package index, by name and digest. Where it is served from is no part of it."""

from pydantic import BaseModel


def upload_label(upload_id: str) -> str:
    """Name an upload's folders. Its uploader chooses its bytes, so only the whole digest tells it from another."""
    return f"upload-{upload_id}"


class Wheel(BaseModel, frozen=True):
    distribution: str
    version: str
    filename: str
    """Empty for an uploaded TensorFlow in a Python environment. Its `sha256` is then the upload's id."""
    sha256: str

    @property
    def is_upload(self) -> bool:
        return not self.filename

    @property
    def label(self) -> str:
        if self.is_upload:
            return upload_label(self.sha256)
        return f"{self.distribution}-{self.version}-{self.sha256[:12]}"


class ListedWheel(BaseModel, frozen=True):
    """A wheel as the index lists it, which may be without a digest."""

    distribution: str
    version: str
    filename: str
    sha256: str | None = None
    yanked: str | None = None
    """The reason, which may be empty, if its publisher has withdrawn it."""

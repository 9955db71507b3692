"""One wheel on the package index, by name and digest. Where it is served from is no part of it."""

from pydantic import BaseModel


class Wheel(BaseModel, frozen=True):
    distribution: str
    version: str
    filename: str
    sha256: str

    @property
    def label(self) -> str:
        return f"{self.distribution}-{self.version}-{self.sha256[:12]}"


class ListedWheel(BaseModel, frozen=True):
    """A wheel as the index lists it, which may be without a digest."""

    distribution: str
    version: str
    filename: str
    sha256: str | None = None
    yanked: str | None = None
    """The reason, which may be empty, if its publisher has withdrawn it."""

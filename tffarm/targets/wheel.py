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

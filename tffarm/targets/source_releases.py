"""The table of TensorFlow releases that can be built from source, and where their source is."""

import tomllib
from functools import cache
from pathlib import Path

from packaging.version import Version
from pydantic import BaseModel

from tffarm.errors import InvalidInputError
from tffarm.settings import BazelSettings


class SourceRelease(BaseModel, frozen=True, extra="forbid"):
    """A row of source_releases.toml."""

    bazel: str
    clang: str
    cuda: str
    cudnn: str
    hermetic: bool = False
    nvcc: str | None = None
    configs: list[str] = []
    environment: dict[str, str] = {}


@cache
def source_releases() -> dict[str, SourceRelease]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {minor: SourceRelease.model_validate(row) for minor, row in table.items()}


def source_release(version: str) -> SourceRelease:
    """Return the row of a version's minor release, or refuse a release that the table lacks."""
    table, parsed = source_releases(), Version(version)
    row = table.get(f"{parsed.major}.{parsed.minor}")
    if row:
        return row
    first, *_, last = table
    raise InvalidInputError(f"TensorFlow {version} cannot be built from source here: {first} to {last} can.")


def source_location(settings: BazelSettings, version: str) -> str:
    """Return the address or the path of a release's source archive."""
    # The package index writes 2.20.0rc0 and 2.15.0.post1, where TensorFlow's tags have 2.20.0-rc0 and 2.15.0.
    return settings.tensorflow_source.replace("{version}", version.partition(".post")[0].replace("rc", "-rc"))

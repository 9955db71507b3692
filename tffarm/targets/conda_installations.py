"""Finding the conda package that an installed TensorFlow came from, in its environment's `conda-meta`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from tffarm.disk.digests import digest_of
from tffarm.linkcheck.tables.libraries import FRAMEWORK
from tffarm.targets.conda_releases import PYTHON_PACKAGE


class _File(BaseModel):
    path: str = Field(alias="_path")
    path_type: str = "hardlink"
    sha256: str | None = None
    sha256_in_prefix: str | None = None
    """The digest after conda has written the environment's path into the file."""

    def is_unchanged(self, prefix: Path) -> bool:
        file = prefix / self.path
        if self.path_type == "softlink":
            return file.is_symlink()
        return file.is_file() and digest_of(file) in (self.sha256, self.sha256_in_prefix)


class _Files(BaseModel):
    paths: list[_File]


class InstalledPackage(BaseModel):
    """What conda, mamba and pixi record of a package that they have installed."""

    version: str
    build: str
    sha256: str
    paths_data: _Files


class _Unpacked(BaseModel):
    extracted_package_dir: Path
    paths_data: _Files


def environment_of(folder: Path) -> Path | None:
    """Return the prefix of the conda environment whose site-packages has this folder, if it is in one."""
    return next((path for path in folder.resolve().parents[3:4] if (path / "conda-meta").is_dir()), None)


def as_packaged(prefix: Path, files: Iterable[Path]) -> dict[Path, Path]:
    """Find the originals of those files that conda wrote the environment's path into, if its cache still has them."""
    wanted = {path.resolve(): path for path in files}
    originals = {}
    for record in prefix.glob("conda-meta/*.json"):
        with suppress(ValidationError, OSError):
            package = _Unpacked.model_validate_json(record.read_bytes())
            for file in package.paths_data.paths:
                if file.sha256_in_prefix not in (None, file.sha256) and prefix / file.path in wanted:
                    original = package.extracted_package_dir / file.path
                    if file.is_unchanged(prefix) and digest_of(original) == file.sha256:
                        originals[wanted[prefix / file.path]] = original
    return originals


def installed_package(folder: Path) -> InstalledPackage | None:
    """Return the package whose framework library is in this folder of site-packages, unless that has been replaced.

    pip installs over a conda package without removing its record.
    """
    prefix = environment_of(folder)
    if prefix is None:
        return None
    start = f"{folder.resolve().relative_to(prefix)}/{FRAMEWORK}"
    for record in prefix.glob(f"conda-meta/{PYTHON_PACKAGE}-*.json"):
        with suppress(ValidationError):
            package = InstalledPackage.model_validate_json(record.read_bytes())
            libraries = [file for file in package.paths_data.paths if file.path.startswith(start)]
            if libraries and all(file.is_unchanged(prefix) for file in libraries):
                return package
    return None

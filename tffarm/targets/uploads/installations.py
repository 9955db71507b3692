"""Listing the files of an upload in an installation of TensorFlow on this machine."""

import csv
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import FRAMEWORK, is_shared_dependency
from tffarm.linkcheck.target import TensorFlow
from tffarm.targets.conda_installations import as_packaged, environment_of
from tffarm.targets.conda_layout import find_layout
from tffarm.targets.unpacked import unpacked_path
from tffarm.targets.uploads.layout import BUILD_INFO, METADATA, PACKAGES, WHEEL, path_in_upload

_DISTRIBUTION = re.compile(
    r"(\w*tensorflow|tf_nightly)(_(cpu|gpu|macos|aarch64|cpu_aws|rocm|intel))?-.+", re.IGNORECASE
)


@dataclass(frozen=True)
class InstalledFiles:
    """The files of an upload, where they lie on this machine."""

    files: dict[str, Path]
    """Each file, by its path in the upload."""
    listed_by: list[Path]
    """The records and folders, one of which changes when this list would."""


def installed_files(tensorflow: TensorFlow) -> InstalledFiles:
    """List an installation. What pip installed has the files of its wheel, whatever has been put beside them since."""
    if not tensorflow.is_package:
        raise InvalidInputError(
            f"{tensorflow.folder} holds libtensorflow, and no Python package with the headers that an op needs. "
            "Name a wheel, or the environment that it is installed in."
        )
    site = tensorflow.folder.parent
    record = _record(site, tensorflow.folder.name)
    if prefix := _conda_prefix(tensorflow, record):
        return _of_conda(tensorflow, prefix)
    if record is None:
        return _unrecorded(site)
    with record.open(newline="", encoding="utf-8", errors="replace") as file:
        names = [row[0] for row in csv.reader(file) if row and not row[0].startswith(("/", "../"))]
    files = {path: site / name for name in names if (path := path_in_upload(name)) and (site / name).is_file()}
    return InstalledFiles(files, [site, record])


def _record(site: Path, package: str) -> Path | None:
    """Return the RECORD that lists the framework library. Where several do, the last has overwritten the others."""
    framework = f"{package}/{FRAMEWORK}".encode()
    records = [path for path in site.glob("*.dist-info/RECORD") if framework in path.read_bytes()]
    return max(records, key=lambda path: path.stat().st_mtime_ns, default=None)


def _conda_prefix(tensorflow: TensorFlow, record: Path | None) -> Path | None:
    """Return the conda environment that a TensorFlow takes libraries from. A wheel that pip put there takes none."""
    prefix = environment_of(tensorflow.folder)
    if prefix is None or record is None:
        return prefix
    installer = record.with_name("INSTALLER")
    if not installer.is_file() or installer.read_bytes().strip() == b"conda":
        return prefix
    with read_binary(tensorflow.library_paths()[0]) as framework:
        return prefix if any(map(is_shared_dependency, framework.needed)) else None


def _of_conda(tensorflow: TensorFlow, prefix: Path) -> InstalledFiles:
    """List the headers and libraries as the farm unpacks conda-forge's. The Python package runs only in its prefix."""
    major = (tensorflow.version or "2").partition(".")[0]
    layout = find_layout(prefix, tensorflow.folder, major, str(tensorflow))
    plain = _unrecorded(tensorflow.folder.parent)
    described = {unpacked_path(name): path for name, path in plain.files.items()}
    files = {name: path for name, path in described.items() if name == BUILD_INFO or not name.startswith("tensorflow/")}
    folders = [*plain.listed_by, prefix / "conda-meta", prefix / "lib"]
    for name, folder in layout.headers.items():
        found = list(_walk(folder))
        files = {other: path for other, path in files.items() if not other.startswith(f"{name}/")}
        files |= {f"{name}/{path.relative_to(folder)}": path for path in found if path.is_file()}
        folders += filter(Path.is_dir, found)
    # With the originals, equal environments at different paths have one id.
    originals = as_packaged(prefix, layout.files.values())
    files |= {name: originals.get(path, path) for name, path in layout.files.items()}
    return InstalledFiles({name: path for name, path in files.items() if path_in_upload(name)}, [*folders, *originals])


def _unrecorded(site: Path) -> InstalledFiles:
    """List what a system's package manager or a plain copy has left without a RECORD."""
    own = (path for name in ("tensorflow*", "tf_nightly*") for path in site.glob(f"{name}.libs"))
    found = [path for top in (*(site / name for name in PACKAGES), *own, *site.glob("_solib_*")) for path in _walk(top)]
    files = {name: path for path in found if path.is_file() and (name := path_in_upload(str(path.relative_to(site))))}
    described = (path for path in site.glob("*.dist-info") if _DISTRIBUTION.fullmatch(path.name))
    if info := max(described, key=lambda path: path.stat().st_mtime_ns, default=None):
        files |= {name: path for name in (METADATA, WHEEL) if (path := info / Path(name).name).is_file()}
    return InstalledFiles(files, [site, *filter(Path.is_dir, found)])


def _walk(top: Path) -> Iterator[Path]:
    for folder, _, names in os.walk(top, followlinks=True):
        yield Path(folder)
        yield from (Path(folder, name) for name in names)

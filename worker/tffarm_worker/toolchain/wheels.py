"""Installing one wheel, which anyone may have published, in a folder of its own. None of its code is run."""

import errno
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelContentElement, WheelFile
from pydantic import BaseModel

from tffarm.disk.lru import size_of
from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import read_binary
from tffarm.results import FailureKind
from tffarm.targets.uploads.layout import METADATA
from tffarm.targets.wheel import Wheel
from tffarm_worker.context.failures import failed
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.context.uploads import extract_upload

SHEBANG = b"#!python\n"
"""The first line of a wheel's scripts, which each virtual environment replaces."""

_PREFIX = "prefix"
_MANIFEST = "manifest.json"
_MAX_BYTES = 8 << 30
_MAX_FILES = 200_000
_MAX_DEPTH = 64
# `installer` holds these members in memory.
_MAX_MEMBER_BYTES = {
    re.compile(r"[^/]+\.dist-info/(WHEEL|entry_points\.txt)"): 1 << 20,
    re.compile(r"[^/]+\.dist-info/RECORD"): 64 << 20,
    re.compile(r"[^/]+\.data/scripts/.+"): 256 << 20,
}
_LIBRARY = re.compile(r".+\.so(\.\d+)*")
_FROM_ORIGIN = re.compile(r"\$(?:ORIGIN|\{ORIGIN\})/(.*)")


def site_packages(python: str) -> str:
    """Return the path of site-packages in a prefix."""
    return f"lib/python{python}/site-packages"


class Manifest(BaseModel, frozen=True):
    """What is known of an installed wheel without reading its files."""

    size: int
    library_folders: list[str]
    """The folders with shared libraries, relative to the prefix."""
    neighbours: list[str]
    """The folders of site-packages, such as `nvidia`, in which its run paths look for other wheels' libraries."""


@dataclass(frozen=True)
class InstalledWheel:
    prefix: Path
    """The folder with its files, laid out as in a virtual environment."""
    manifest: Manifest

    @classmethod
    def read(cls, folder: Path) -> "InstalledWheel":
        return cls(folder / _PREFIX, Manifest.model_validate_json((folder / _MANIFEST).read_bytes()))


def install_wheel(file: Path, folder: Path, python: str) -> InstalledWheel:
    """Unpack a wheel into `folder`, or fail the build if it is malformed or too large."""
    prefix = folder / _PREFIX
    site = prefix / site_packages(python)
    site.mkdir(parents=True)
    headers = prefix / f"include/site/python{python}" / file.name.partition("-")[0]
    schemes = {"purelib": site, "platlib": site, "scripts": prefix / "bin", "headers": headers, "data": prefix}
    destination = SchemeDictionaryDestination(
        {scheme: str(path) for scheme, path in schemes.items()},
        interpreter="python",
        script_kind="posix",
        # A script may be both a member and an entry point.
        overwrite_existing=True,
    )
    try:
        with ZipFile(file) as archive:
            _check_members(archive)
            installer.install(_WheelWithoutBytecode(archive), destination, {"INSTALLER": b"tffarm\n"})
    # A malformed wheel makes `installer` and `zipfile` raise errors of a dozen unrelated types.
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
            raise
        reason = str(error).replace(f"{prefix}/", "")[:500] or "it is malformed"
        raise failed(FailureKind.DEPENDENCY, f"{file.name} cannot be installed: {reason}") from error
    return _complete(folder, site)


def install_upload(tools: BuildTools, upload: Wheel, folder: Path, python: str) -> InstalledWheel:
    """Unpack an uploaded TensorFlow into `folder`, as its wheel would be."""
    site = folder / _PREFIX / site_packages(python)
    extract_upload(tools, upload.sha256, site.joinpath)
    metadata = (site / METADATA).parent
    metadata.rename(site / f"{upload.distribution.replace('-', '_')}-{upload.version}.dist-info")
    return _complete(folder, site)


def _complete(folder: Path, site: Path) -> InstalledWheel:
    _restore_old_paths(site / "tensorflow")
    (folder / _MANIFEST).write_text(_describe(folder / _PREFIX, site).model_dump_json())
    return InstalledWheel.read(folder)


class _WheelWithoutBytecode(WheelFile):
    """A wheel without the stray bytecode that some have, of which `installer` would warn."""

    def get_contents(self) -> Iterator[WheelContentElement]:
        return (element for element in super().get_contents() if "__pycache__" not in element[0][0])


def _check_members(archive: ZipFile) -> None:
    """Refuse what would fill the disk or the memory. `zipfile` reads no more of a member than its declared size."""
    members = [member for member in archive.infolist() if not member.is_dir()]
    if len(members) > _MAX_FILES or sum(member.file_size for member in members) > _MAX_BYTES:
        raise ValueError(f"it has more than {_MAX_FILES:,} files or {_MAX_BYTES:,} bytes")
    for member in members:
        name, parts = member.filename, member.filename.split("/")
        # `installer` never returns from a file that has the name of the data folder.
        if {"", ".", ".."}.intersection(parts) or len(parts) > _MAX_DEPTH or re.fullmatch(r"[^/]+-[^/]+\.data", name):
            raise ValueError(f"it has a file with the path {name!r}")
        for pattern, limit in _MAX_MEMBER_BYTES.items():
            if member.file_size > limit and pattern.fullmatch(name):
                raise ValueError(f"its {name} has more than {limit:,} bytes")


def _restore_old_paths(package: Path) -> None:
    """Make the two paths that old build files look for before they go on, and that newer wheels lack."""
    plain = package / "libtensorflow_framework.so"
    versioned = next(package.glob(f"{plain.name}.?"), None)
    with suppress(FileExistsError, NotADirectoryError):
        if (package / "include").is_dir():
            (package / "include/external/nsync/public").mkdir(parents=True, exist_ok=True)
        if versioned and versioned.is_file():
            plain.symlink_to(versioned.name)


def _describe(prefix: Path, site: Path) -> Manifest:
    libraries = [path for path in site.rglob("*.so*") if _LIBRARY.fullmatch(path.name)]
    searched = {folder for library in libraries for folder in _run_path(library)}
    lacking = (folder for folder in searched if site in folder.parents and not posixpath.exists(folder))
    return Manifest(
        size=size_of(prefix),
        library_folders=sorted({library.parent.relative_to(prefix).as_posix() for library in libraries}),
        neighbours=sorted({folder.relative_to(site).parts[0] for folder in lacking}),
    )


def _run_path(library: Path) -> list[Path]:
    """Return the folders that a library searches relative to itself."""
    try:
        with read_binary(library) as binary:
            relative = [match[1] for one in (*binary.rpath, *binary.runpath) if (match := _FROM_ORIGIN.fullmatch(one))]
    except InvalidInputError:
        return []
    return [Path(posixpath.normpath(f"{library.parent}/{folder}")) for folder in relative]

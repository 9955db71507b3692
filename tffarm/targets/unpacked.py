"""A release's libraries and headers on disk, in the layout that pip gives them."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from zipfile import ZipFile, ZipInfo

from tffarm.disk.tools import Progress, Tools
from tffarm.linkcheck.tables.libraries import CUDA_CONFIG
from tffarm.targets.index import Index
from tffarm.targets.wheel import Wheel

_FRAMEWORK = re.compile(rf"tensorflow/libtensorflow_framework[^/]*|[^/]+\.libs/[^/]+|tensorflow/{CUDA_CONFIG}")
NATIVE = re.compile(
    rf"{_FRAMEWORK.pattern}"
    r"|tensorflow/(libtensorflow_cc[^/]*|python/_pywrap_tensorflow_internal\.so|include/.+|THIRD_PARTY_NOTICES\.txt)"
)
PROTOC = "protoc/bin/protoc"
"""Where a release that links a shared protobuf has that library's compiler."""
_LARGE_BYTES = 1 << 20


@dataclass(frozen=True)
class UnpackedRelease:
    """A TensorFlow in a folder: an unpacked wheel or archive, or what a source build has just compiled."""

    distribution: str
    version: str
    root: Path

    @property
    def label(self) -> str:
        """A name that no other TensorFlow has, for the tools that are derived from this one."""
        return self.root.name

    @property
    def package_dir(self) -> Path:
        return self.root / "tensorflow"

    @property
    def include_dir(self) -> Path:
        return self.package_dir / "include"

    @property
    def framework(self) -> Path:
        """The framework library under its soname. Some wheels hold copies under its other names too."""
        return self._by_soname("libtensorflow_framework")

    @property
    def runtime(self) -> Path:
        """The library with the C API and the kernels. Up to 2.11 that is the Python extension itself."""
        if any(self.package_dir.glob("libtensorflow_cc*")):
            return self._by_soname("libtensorflow_cc")
        return self.package_dir / "python/_pywrap_tensorflow_internal.so"

    @property
    def bundled_libraries(self) -> list[Path]:
        """Other projects' libraries that TensorFlow needs, such as OpenMP on aarch64."""
        return sorted(self.root.glob("*.libs/*"))

    def _by_soname(self, stem: str) -> Path:
        major = self.version.partition(".")[0]
        names = (f"{stem}.so.{major}", f"{stem}.{major}.dylib", f"{stem}.so", f"{stem}.dylib")
        return next(path for name in names if (path := self.package_dir / name).exists())


def release_entry(label: str) -> str:
    """Name the entry of the tools folder that holds an unpacked TensorFlow."""
    return f"tensorflow/{label}"


def unpack_release(wheel: Wheel, index: Index, tools: Tools, progress: Progress) -> UnpackedRelease:
    """Unpack everything native in a wheel. It is downloaded whole, so that its digest can be checked."""

    def make(folder: Path) -> None:
        download = folder.with_name(f".{wheel.label}.whl")
        index.download(wheel, download, progress)
        progress(f"Unpacking {wheel.filename}")
        unpack_wheel(download, folder)
        download.unlink()

    root = tools.ensure(release_entry(wheel.label), make, progress, evictable=True)
    return UnpackedRelease(wheel.distribution, wheel.version, root)


def unpack_wheel(wheel: Path | IO[bytes], folder: Path) -> None:
    """Unpack the libraries and headers of a wheel's file."""
    with ZipFile(wheel) as archive, ThreadPoolExecutor() as pool:
        members = _members(archive, NATIVE)
        large = {name: member for name, member in members.items() if member.file_size > _LARGE_BYTES}
        pending = [pool.submit(extract_member, archive, member, folder / name) for name, member in large.items()]
        for name in members.keys() - large.keys():
            extract_member(archive, members[name], folder / name)
        for future in pending:
            future.result()


def unpack_framework(wheel: Wheel, index: Index, tools: Tools, progress: Progress) -> UnpackedRelease:
    """Unpack a wheel's framework library, fetching nothing else. A wheel that is unpacked whole serves too."""

    def make(folder: Path) -> None:
        progress(f"Fetching the framework library from {wheel.filename}")
        with index.browse(wheel) as archive:
            for name, member in _members(archive, _FRAMEWORK).items():
                extract_member(archive, member, folder / name)

    whole = tools.find(release_entry(wheel.label))
    root = whole or tools.ensure(release_entry(f"{wheel.label}-framework"), make, progress, evictable=True)
    return UnpackedRelease(wheel.distribution, wheel.version, root)


def framework_member(archive: ZipFile) -> ZipInfo | None:
    """Find the framework library in a wheel. A wheel that only requires another distribution has none."""
    copies = (member for member in archive.infolist() if "/libtensorflow_framework." in member.filename)
    return max(copies, key=lambda member: member.file_size, default=None)


def unpacked_path(name: str) -> str:
    """Return where a wheel's member goes in an `UnpackedRelease`."""
    # Old wheels keep files under *.data/purelib, and 1.15 to 2.1 call the package tensorflow_core.
    name = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", name)
    return re.sub(r"^tensorflow_core/", "tensorflow/", name)


def _members(archive: ZipFile, wanted: re.Pattern[str]) -> dict[str, ZipInfo]:
    members = {}
    for member in archive.infolist():
        name = unpacked_path(member.filename)
        if not member.is_dir() and wanted.fullmatch(name) and ".." not in name.split("/"):
            members[name] = member
    return members


def extract_member(archive: ZipFile, member: ZipInfo, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as source, destination.open("wb") as file:
        shutil.copyfileobj(source, file, _LARGE_BYTES)

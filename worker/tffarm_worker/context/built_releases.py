"""A TensorFlow that the farm compiled, laid out as a wheel's is, so that the same code packs it and builds on it."""

import re
import shutil
from pathlib import Path

from tffarm.disk.backports import tarfile
from tffarm.disk.tools import Progress, Tools
from tffarm.farm.storage.blobs import BlobStore
from tffarm.targets.origins import Origin
from tffarm.targets.unpacked import UnpackedRelease, release_entry

_LIBRARY = re.compile(r"lib/(libtensorflow_(?:framework|cc)\.so\.\d+)[.\d]*")


def unpack_built_release(archive: Origin, blobs: BlobStore, tools: Tools, progress: Progress) -> UnpackedRelease:
    """Unpack the headers and libraries of a source build's libtensorflow.tar.gz, which the farm itself packed."""

    def make(folder: Path) -> None:
        progress(f"Unpacking the from-source build of TensorFlow {archive.version}")
        with blobs.open(archive.sha256) as file, tarfile.open(fileobj=file, mode="r|gz") as tar:
            for member in tar:
                library = _LIBRARY.fullmatch(member.name)
                if member.isfile() and (library or member.name.startswith("include/")):
                    renamed = member.replace(name=library[1] if library else member.name, deep=False)
                    tar.extract(renamed, folder / "tensorflow", filter="data")

    root = tools.ensure(release_entry(archive.label), make, progress, evictable=True)
    return UnpackedRelease(archive.distribution, archive.version, root)


def merge_headers(wheel: UnpackedRelease, installed: Path, package_dir: Path) -> None:
    """Fill `package_dir` with the wheel's headers, and then with those in the tar `installed`.

    Bazel's `install_headers` leaves out many headers that an op needs, above all those of other projects.
    """
    shutil.copytree(wheel.include_dir, package_dir / "include")
    with tarfile.open(installed, "r:") as tar:
        headers = (member for member in tar if member.isfile() and ".." not in member.name.split("/"))
        tar.extractall(package_dir / "include", (h.replace(mode=0o644, deep=False) for h in headers), filter="data")
    for notices in wheel.package_dir.glob("THIRD_PARTY_NOTICES.txt"):
        shutil.copy(notices, package_dir)

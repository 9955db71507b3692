"""A TensorFlow that the farm compiled, laid out as a wheel's is, so that the same code packs it and builds on it."""

import re
from pathlib import Path
from typing import IO

from tffarm.disk.backports import tarfile
from tffarm.disk.tools import Progress, Tools
from tffarm.farm.storage.blobs import BlobStore
from tffarm.targets.origins import Origin
from tffarm.targets.unpacked import UnpackedRelease, release_entry, unpack_wheel

_LIBRARY = re.compile(r"lib/(libtensorflow_(?:framework|cc)\.so\.\d+)[.\d]*")


def unpack_built_release(archive: Origin, blobs: BlobStore, tools: Tools, progress: Progress) -> UnpackedRelease:
    """Unpack the headers and libraries of a source build's wheel, or else of its libtensorflow.tar.gz."""

    def make(folder: Path) -> None:
        progress(f"Unpacking the from-source build of TensorFlow {archive.version}")
        with blobs.open(archive.sha256) as file:
            (unpack_wheel if archive.filename else _unpack_tar)(file, folder)

    root = tools.ensure(release_entry(archive.label), make, progress, evictable=True)
    return UnpackedRelease(archive.distribution, archive.version, root)


def _unpack_tar(file: IO[bytes], folder: Path) -> None:
    with tarfile.open(fileobj=file, mode="r|gz") as tar:
        for member in tar:
            library = _LIBRARY.fullmatch(member.name)
            if member.isfile() and (library or member.name.startswith("include/")):
                renamed = member.replace(name=library[1] if library else member.name, deep=False)
                tar.extract(renamed, folder / "tensorflow", filter="data")

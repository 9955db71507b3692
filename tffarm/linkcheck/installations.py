"""Finds the TensorFlow that is installed in a folder, without importing or running it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import FRAMEWORK, split_version
from tffarm.linkcheck.target import PLATFORMS, TensorFlow

DISTRIBUTION = re.compile(
    r"((?:tensorflow|tf_nightly)(?:_(?:cpu|gpu|macos|aarch64|cpu_aws|rocm))?)-(\d[^-]*)(?:-.*)?\.(?:dist|egg)-info"
)


def site_folders(folder: Path) -> list[Path]:
    """Return the folders that may hold packages, given an environment, site-packages or TensorFlow's own folder."""
    own = [folder.parent] if folder.name in ("tensorflow", "tensorflow_core") and _is_package(folder) else []
    return [*own, folder, *sorted(folder.glob("lib*/python*/*-packages"))]


def find_package(sites: Iterable[Path]) -> TensorFlow | None:
    """Return the TensorFlow that `import tensorflow` would find with `sites` as `sys.path`."""
    for site in sites:
        for folder in (site / "tensorflow", site / "tensorflow_core"):
            if _is_package(folder):
                matches = (DISTRIBUTION.fullmatch(path.name) for path in site.glob("t*-info"))
                found = [match for match in matches if match]
                # Next to another distribution, `tensorflow` is usually a stub package that only depends on it.
                found.sort(key=lambda match: (not _records_framework(site / match[0]), match[1] == "tensorflow"))
                if not found:
                    return TensorFlow(folder=folder, version=version_in_headers(folder))
                return TensorFlow(folder=folder, version=found[0][2], distribution=found[0][1].replace("_", "-"))
    return None


def find_libraries(folder: Path) -> TensorFlow | None:
    """Return the libtensorflow in a `lib` folder, unpacked from its archive or installed by a system package."""
    paths = TensorFlow(folder=folder, version=None).library_paths()
    if not paths:
        return None
    versions = (split_version(path.resolve().name)[1] for path in paths)
    version = next((version for version in versions if version.count(".") == 2), None)
    return TensorFlow(folder=folder, version=version or version_in_headers(folder.parent), is_package=False)


def platform_of(libraries: Iterable[Path]) -> str | None:
    """Return the platform of the first library that is readable and built for a supported platform."""
    for path in libraries:
        with suppress(InvalidInputError), read_binary(path) as binary:
            if binary.platform in PLATFORMS:
                return binary.platform
    return None


def _is_package(folder: Path) -> bool:
    in_wheel = any((folder / name).exists() for name in ("__init__.py", "python", "include/tensorflow/core"))
    return in_wheel and any(folder.glob(f"{FRAMEWORK}*"))


def _records_framework(metadata: Path) -> bool:
    record = metadata / "RECORD"
    return record.is_file() and FRAMEWORK.encode() in record.read_bytes()


def version_in_headers(folder: Path) -> str | None:
    header = folder / "include/tensorflow/core/public/version.h"
    text = header.read_bytes() if header.is_file() else b""
    numbers = re.findall(rb"#define TF_(?:MAJOR|MINOR|PATCH)_VERSION (\d+)", text)
    return b".".join(numbers).decode() if len(numbers) == 3 else None

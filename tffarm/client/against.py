"""Naming exactly one TensorFlow in a request: as the public build that it is, or else as an upload."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tffarm.client.http import Client
from tffarm.client.tensorflow_ids import native_id_of
from tffarm.client.tensorflows import ensure_uploaded
from tffarm.errors import NotFoundError
from tffarm.linkcheck.installations import platform_of
from tffarm.linkcheck.target import TensorFlow
from tffarm.model.request import TENSORFLOW_FIELDS
from tffarm.platforms import Platform
from tffarm.results import PublicBuild
from tffarm.targets.conda_installations import installed_package
from tffarm.targets.origins import CONDA_DISTRIBUTION
from tffarm.targets.pythons import python_minor
from tffarm.targets.uploads.installations import installed_files
from tffarm.targets.uploads.layout import WHEEL

Fields = dict[str, str | None]


def exact_fields(
    farm: Client, tensorflow: TensorFlow | Path, progress: Callable[[str], object] = lambda line: None
) -> Fields:
    """Return the fields of a request for an installation or a wheel, uploading it if the farm cannot fetch it.

    Every field that chooses a TensorFlow is among them, so that a tffarm.toml has no say in that.
    """
    fields = _of_conda_package(farm, tensorflow) or _of_public_wheel(farm, tensorflow, progress)
    if not fields:
        upload = farm.tensorflow(ensure_uploaded(farm, tensorflow, progress))
        fields = {"against_upload": upload.id, "tensorflow": upload.version, "platform": upload.platform}
    return dict.fromkeys(TENSORFLOW_FIELDS) | fields


def _of_conda_package(farm: Client, tensorflow: TensorFlow | Path) -> Fields | None:
    """The package's digest decides, and not its channel's name, which a mirror changes."""
    if isinstance(tensorflow, Path) or not (package := installed_package(tensorflow.folder)):
        return None
    fields = {
        "distribution": CONDA_DISTRIBUTION,
        "tensorflow": package.version,
        "platform": platform_of(tensorflow.library_paths()),
        "conda_build": package.build,
    }
    public = _look_up(farm, fields)
    return fields if public and public.sha256 == package.sha256 else None


def _of_public_wheel(farm: Client, tensorflow: TensorFlow | Path, progress: Callable[[str], object]) -> Fields | None:
    """The headers and libraries decide, since what was compiled from source has a public wheel's name too."""
    fields = _named_by_file(tensorflow) if isinstance(tensorflow, Path) else _named_by_metadata(tensorflow)
    public = _look_up(farm, fields) if fields else None
    return fields if public and public.native_id == native_id_of(tensorflow, progress) else None


def _named_by_file(wheel: Path) -> Fields | None:
    try:
        name, version, _, _ = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename:
        return None
    return {
        "distribution": name,
        "tensorflow": str(version),
        "platform": next((platform.value for platform in Platform if platform.has_wheel(wheel.name)), None),
        "python": f"3.{minor}" if (minor := python_minor(wheel.name)) else None,
    }


def _named_by_metadata(tensorflow: TensorFlow) -> Fields:
    metadata = installed_files(tensorflow).files.get(WHEEL)
    tag = re.search(rb"^Tag: cp3(\d+)-", metadata.read_bytes(), re.MULTILINE) if metadata else None
    return {
        "distribution": tensorflow.distribution,
        "tensorflow": tensorflow.version,
        "platform": platform_of(tensorflow.library_paths()),
        "python": f"3.{int(tag[1])}" if tag else None,
    }


def _look_up(farm: Client, fields: Fields) -> PublicBuild | None:
    if all(fields.values()):
        with suppress(NotFoundError):
            return farm.call(PublicBuild, "GET", "/v1/public-build", params=fields)
    return None

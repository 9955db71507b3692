"""A wheel of TensorFlow that the farm has compiled, which no index can be asked about."""

from email import message_from_bytes
from typing import IO
from zipfile import ZipFile

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tffarm.errors import InvalidInputError
from tffarm.targets.environments import EnvironmentSpec
from tffarm.targets.uploads.facts import requirements_in
from tffarm.targets.uploads.layout import METADATA, path_in_upload
from tffarm.targets.wheel import Wheel

_MAX_METADATA_BYTES = 1 << 20


def python_of(filename: str) -> str:
    """Return the version of Python that a wheel is for, such as 3.11."""
    try:
        interpreter = min(tag.interpreter for tag in parse_wheel_filename(filename)[3])
    except InvalidWheelFilename as error:
        raise InvalidInputError(f"{filename} is not the name of a wheel.") from error
    if not (interpreter.startswith("cp3") and interpreter[3:].isdecimal()):
        raise InvalidInputError(f"{filename} is not for one version of CPython.")
    return f"3.{interpreter[3:]}"


def environment_around(file: IO[bytes], filename: str, sha256: str) -> EnvironmentSpec:
    """Describe the plain Python environment around the wheel, with the requirements that it declares."""
    python, version = python_of(filename), parse_wheel_filename(filename)[1]
    with ZipFile(file) as archive:
        name = next((name for name in archive.namelist() if path_in_upload(name) == METADATA), None)
        if name is None:
            raise InvalidInputError(f"{filename} has no METADATA.")
        with archive.open(name) as member:
            requirements = requirements_in(message_from_bytes(member.read(_MAX_METADATA_BYTES)))
    wheel = Wheel(distribution="tensorflow", version=str(version), filename=filename, sha256=sha256, is_built=True)
    return EnvironmentSpec(tensorflow=wheel, python=python, declared=tuple(map(str, requirements)))

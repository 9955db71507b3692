"""Reading what an upload is from its own files. Every value is checked, since it goes into plans, paths and pages."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from email import message_from_string
from email.message import Message
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.installations import version_in_headers
from tffarm.op_loader.fingerprint import read_fingerprint
from tffarm.platforms import Platform
from tffarm.results import Upload
from tffarm.targets.environments import OLDEST_PYTHON, EnvironmentSpec, is_tensorflow
from tffarm.targets.origins import UPLOAD_DISTRIBUTION, Origin, Release, ReleaseCuda
from tffarm.targets.releases import OLDEST
from tffarm.targets.unpacked import UnpackedRelease, unpacked_path
from tffarm.targets.uploads.layout import BUILD_INFO, METADATA, WHEEL
from tffarm.targets.wheel import Wheel

_TEXT = re.compile(
    rf"{METADATA}|{WHEEL}|{BUILD_INFO}|tensorflow/include/(.+/cuda/cuda_config|tensorflow/core/public/version)\.h"
)
_FRAMEWORK = re.compile(r"tensorflow/libtensorflow_framework\.[^/]+")
_RUNTIME = re.compile(r"tensorflow/(libtensorflow_cc\.[^/]+|python/_pywrap_tensorflow_internal\.so)")
_MAX_TEXT_BYTES = 64 << 10
_MAX_WORD = 100


class UploadFacts(BaseModel, frozen=True):
    """What the files of an upload say about it."""

    name: str | None
    """The name of its distribution, which is only a claim."""
    version: str
    platform: Platform
    python: str | None
    """The version of Python that its package is for, or None if it has no package that says so."""
    cuda: ReleaseCuda | None
    has_standalone_runtime: bool
    requirements: list[str]

    def __str__(self) -> str:
        python = f" and Python {self.python}" if self.python else ""
        cuda = f"with CUDA {self.cuda.version or ''}".strip() if self.cuda else "without CUDA"
        return f"{self.name or 'TensorFlow'} {self.version} for {self.platform}{python}, built {cuda}"


class StoredUpload(BaseModel, frozen=True):
    """An upload as the farm keeps it."""

    id: str
    sha256: str
    """The digest of its archive in the blob store."""
    size: int
    unpacked_size: int
    facts: UploadFacts
    uploader: str
    created_at: datetime
    used_at: datetime

    @property
    def release(self) -> Release:
        facts = self.facts
        origin = Origin(distribution=UPLOAD_DISTRIBUTION, version=facts.version, sha256=self.id)
        return Release(origin=origin, cuda=facts.cuda, has_standalone_runtime=facts.has_standalone_runtime)

    def environment_spec(self) -> EnvironmentSpec:
        """Describe the plain Python environment around it, or refuse if it has no Python package that can be run."""
        facts = self.facts
        if facts.python is None or Version(facts.python) < OLDEST_PYTHON:
            raise InvalidInputError(
                f"The uploaded TensorFlow has no package for Python {OLDEST_PYTHON} or newer, which a `command`, "
                "tests and a package's wheel need. A wheel has one, and an upload from conda's packages has none."
            )
        name = facts.name if facts.name and is_tensorflow(facts.name) else "tensorflow"
        wheel = Wheel(distribution=name, version=facts.version, filename="", sha256=self.id)
        return EnvironmentSpec(
            tensorflow=wheel, python=facts.python, platform=facts.platform, declared=tuple(facts.requirements)
        )

    @property
    def record(self) -> Upload:
        cuda = self.facts.cuda
        return Upload(
            **self.model_dump(exclude={"sha256", "facts"}),
            **self.facts.model_dump(include={"name", "version", "platform", "python"}),
            cuda=cuda and (cuda.version or "unknown"),
            gpu_architectures=cuda.architectures if cuda else [],
        )


def bytes_to_read(path: str, size: int) -> int | None:
    """Return how much of the start of a file `read_facts` needs, or None if it does not read the file."""
    name = unpacked_path(path)
    if _FRAMEWORK.fullmatch(name) or _RUNTIME.fullmatch(name):
        return size
    return min(size, _MAX_TEXT_BYTES) if _TEXT.fullmatch(name) else None


def read_facts(subject: str, paths: Collection[str], folder: Path) -> UploadFacts:
    """Describe an upload, or refuse it. `folder` has the `bytes_to_read` of each of its paths, as if unpacked."""
    names = set(map(unpacked_path, paths))
    metadata, tags = message_from_string(_text(folder / METADATA)), _text(folder / WHEEL)
    requirements = requirements_in(metadata)
    _require_files(subject, names, requirements, tags)
    version = _version(subject, metadata, folder)
    python = re.search(r"^Tag: cp([23])(\d{1,2})-(?!cp\d+t)", tags, re.MULTILINE)
    name = str(metadata.get("Name", "")).strip()
    cuda_config = min(folder.glob("tensorflow/include/**/cuda/cuda_config.h"), default=None)
    return UploadFacts(
        name=canonicalize_name(name) if re.fullmatch(rf"[\w.-]{{1,{_MAX_WORD}}}", name, re.ASCII) else None,
        version=version,
        platform=_platform(subject, UnpackedRelease(UPLOAD_DISTRIBUTION, version, folder)),
        python=f"{python[1]}.{int(python[2])}" if python and "tensorflow/__init__.py" in names else None,
        cuda=ReleaseCuda.read(_text(folder / BUILD_INFO), _text(cuda_config) if cuda_config else ""),
        has_standalone_runtime=any(folder.glob("tensorflow/libtensorflow_cc.*")),
        requirements=list(map(str, requirements)),
    )


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def requirements_in(metadata: Message) -> list[Requirement]:
    requirements = []
    for text in metadata.get_all("Requires-Dist", []):
        with suppress(InvalidRequirement, RecursionError):
            requirements.append(Requirement(str(text)))
    return requirements


def _require_files(subject: str, names: Collection[str], requirements: list[Requirement], tags: str) -> None:
    has_runtime, has_framework = any(map(_RUNTIME.fullmatch, names)), any(map(_FRAMEWORK.fullmatch, names))
    if not (has_runtime or has_framework):
        has_package = any(name.startswith("tensorflow/python/") for name in names)
        others = sorted({one.name[:_MAX_WORD] for one in requirements if is_tensorflow(one.name)})
        if has_package and (re.search(r"^Tag: .*-win", tags, re.MULTILINE) or any(n.endswith(".pyd") for n in names)):
            Platform.parse("windows")
        if others and not has_package:
            raise InvalidInputError(
                f"{subject} has no libraries of TensorFlow, and only requires {' or '.join(others)}. Send that wheel."
            )
        raise InvalidInputError(f"{subject} is no TensorFlow: it has no tensorflow/libtensorflow_framework library.")
    if not has_framework:
        raise InvalidInputError(
            f"{subject} has no libtensorflow_framework for an op to link: it is monolithic, or older than {OLDEST}."
        )
    if not has_runtime:
        raise InvalidInputError(f"{subject} has neither libtensorflow_cc nor python/_pywrap_tensorflow_internal.so.")
    if "tensorflow/include/tensorflow/core/framework/op_kernel.h" not in names:
        raise InvalidInputError(f"{subject} lacks TensorFlow's headers, such as core/framework/op_kernel.h.")


def _version(subject: str, metadata: Message, folder: Path) -> str:
    """Return the distribution's version, unless that is a vendor's own numbering and the headers have TensorFlow's."""
    claimed, own = _parse(str(metadata.get("Version", ""))), _parse(version_in_headers(folder / "tensorflow") or "")
    # A nightly is numbered after the coming release, which its headers may not be yet.
    is_in_step = claimed and (not own or claimed.is_devrelease or claimed.release[:2] == own.release[:2])
    version = claimed if is_in_step else own
    if version is None:
        raise InvalidInputError(f"{subject} states no valid version, in its METADATA or in its headers.")
    if version.release < OLDEST.release:
        raise InvalidInputError(f"{subject} is TensorFlow {version}. The oldest that can be built for is {OLDEST}.")
    return str(version)


def _parse(text: str) -> Version | None:
    with suppress(InvalidVersion):
        version = Version(text) if len(text) <= _MAX_WORD else None
        if version and not version.epoch and len(version.release) > 1:
            return version
    return None


def _platform(subject: str, release: UnpackedRelease) -> Platform:
    """Return the platform of the framework library, after checking that a worker can read both libraries."""
    try:
        framework, runtime = release.framework, release.runtime
    except StopIteration:
        raise InvalidInputError(f"{subject} claims the version {release.version}, unlike its libraries.") from None
    try:
        with read_binary(framework) as library:
            platform, is_tensorflows = library.platform, library.exports_containing("N10tensorflow8OpKernel")
        with read_binary(runtime) as library:
            if library.platform != platform:
                raise ValueError(f"{runtime.name} is for {library.platform}, and {framework.name} for {platform}")
        known = Platform.parse(platform)
        read_fingerprint(framework)
    except (InvalidInputError, ValueError) as error:
        raise InvalidInputError(f"{subject} has a library that cannot be used. {str(error).rstrip('.')}.") from error
    if not is_tensorflows:
        raise InvalidInputError(f"{subject} is no TensorFlow: its {framework.name} does not define OpKernel.")
    return known

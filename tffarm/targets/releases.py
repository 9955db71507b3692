"""From a version as people write it to the one wheel that holds TensorFlow's binaries."""

import re
from datetime import timedelta
from email import message_from_bytes
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel

from tffarm.errors import InvalidInputError
from tffarm.targets.answers import Answers, remember
from tffarm.targets.index import Index
from tffarm.targets.platforms import Platform
from tffarm.targets.wheel import Wheel

# The first release with a framework library for ops to link against.
OLDEST = Version("1.4")

# Smallest first. The package index has no way to list TensorFlow's distributions.
_DISTRIBUTIONS = {
    Platform.LINUX_X86_64: ("tensorflow-cpu", "tensorflow", "tensorflow-gpu"),
    Platform.LINUX_AARCH64: ("tensorflow", "tensorflow-cpu-aws", "tensorflow-aarch64"),
    Platform.MACOS_ARM64: ("tensorflow", "tensorflow-macos"),
    Platform.MACOS_X86_64: ("tensorflow-cpu", "tensorflow", "tensorflow-macos"),
}


class ReleaseCuda(BaseModel, frozen=True):
    """What a CUDA build of TensorFlow was made with, as far as its wheel says."""

    version: str | None
    architectures: list[str]


class Release(BaseModel, frozen=True):
    wheel: Wheel
    cuda: ReleaseCuda | None
    has_standalone_runtime: bool
    """Whether the C API is in a library that loads without Python."""


class _Contents(BaseModel):
    release: Release | None
    """None for a stub, which only requires another distribution."""
    requirements: list[str]


class _Listing(BaseModel):
    wheels: dict[str, Wheel]


class Releases:
    def __init__(self, index: Index, answers: Answers, refresh: timedelta) -> None:
        self._index = index
        self._answers = answers
        self._refresh = refresh

    def versions(self, platform: Platform, distribution: str | None = None) -> list[Version]:
        """Oldest first."""
        names = [distribution] if distribution else _DISTRIBUTIONS[platform]
        return sorted({Version(version) for name in names for version in self._listing(name, platform)})

    def find(self, version: str, platform: Platform, *, cuda: bool = False, distribution: str | None = None) -> Release:
        """`version` is exact, or a minor such as 2.19 that stands for its newest patch."""
        wanted = _parse_version(version)
        if distribution is not None:
            distribution = _parse_distribution(distribution, platform)
        if len(wanted.release) == 2:
            wanted = self._newest_patch(wanted, platform, distribution)
        return remember(
            self._answers,
            f"release {wanted} {platform} {'cuda' if cuda else 'cpu'} {distribution or 'smallest'}",
            Release,
            lambda: self._choose(wanted, platform, cuda, distribution),
            max_age=None,
        )

    def _newest_patch(self, minor: Version, platform: Platform, distribution: str | None) -> Version:
        versions = self.versions(platform, distribution)
        patches = [v for v in versions if v.release[:2] == minor.release and not v.is_prerelease]
        if not patches:
            raise self._unknown(minor, platform, distribution)
        return patches[-1]

    def _choose(self, version: Version, platform: Platform, cuda: bool, distribution: str | None) -> Release:
        found = False
        for name in [distribution] if distribution else _DISTRIBUTIONS[platform]:
            if release := self._follow(name, str(version), platform):
                if release.cuda or not cuda:
                    return release
                found = True
        if found:
            raise InvalidInputError(
                f"{distribution or 'TensorFlow'} {version} has no CUDA build for {platform}. Leave out "
                f"{'`distribution` or ' if distribution else ''}`cuda`."
            )
        raise self._unknown(version, platform, distribution)

    def _follow(self, distribution: str, version: str, platform: Platform) -> Release | None:
        wheel = self._listing(distribution, platform).get(version)
        if wheel is None:
            return None
        contents = remember(
            self._answers, f"contents {wheel.sha256}", _Contents, lambda: self._inspect(wheel), max_age=None
        )
        if contents.release:
            return contents.release
        machine = {"platform_system": "Darwin" if platform.is_macos else "Linux", "platform_machine": platform.machine}
        for requirement in map(Requirement, contents.requirements):
            name = canonicalize_name(requirement.name)
            applies = requirement.marker is None or requirement.marker.evaluate(machine)
            if applies and name != distribution and name in _DISTRIBUTIONS[platform]:
                return self._follow(name, version, platform)
        return None

    def _inspect(self, wheel: Wheel) -> _Contents:
        with self._index.browse(wheel) as archive:
            names = "\n".join(archive.namelist())
            if "/libtensorflow_framework." not in names:
                metadata = message_from_bytes(_read(archive, ".dist-info/METADATA").encode())
                return _Contents(release=None, requirements=metadata.get_all("Requires-Dist", []))
            release = Release(wheel=wheel, cuda=_cuda(archive), has_standalone_runtime="/libtensorflow_cc." in names)
            return _Contents(release=release, requirements=[])

    def _listing(self, distribution: str, platform: Platform) -> dict[str, Wheel]:
        def ask() -> _Listing:
            wheels = [w for w in self._index.wheels(distribution) if platform.has_wheel(w.filename)]
            # Later entries win, so each version gets its wheel for the oldest Python 3. That one stays the same when
            # wheels are added, and avoids the Python 3.7 wheels of 1.13 and 1.14, whose C++ ABI differs from the rest.
            wheels.sort(key=_python_order, reverse=True)
            return _Listing(wheels={w.version: w for w in wheels if Version(w.version) >= OLDEST})

        return remember(self._answers, f"wheels {distribution} {platform}", _Listing, ask, max_age=self._refresh).wheels

    def _unknown(self, version: Version, platform: Platform, distribution: str | None) -> InvalidInputError:
        stable = [v for v in self.versions(platform, distribution) if not v.is_prerelease]
        if patches := [str(v) for v in stable if v.release[:2] == version.release[:2] and v != version]:
            possible = f"That series has {', '.join(patches)}."
        else:
            possible = f"Possible: {', '.join(dict.fromkeys(f'{v.major}.{v.minor}' for v in stable)) or 'none'}."
        return InvalidInputError(
            f"{distribution or 'TensorFlow'} {version} has no wheel for {platform} to build against. {possible}"
        )


def _parse_version(text: str) -> Version:
    try:
        version = Version(text)
    except InvalidVersion:
        version = None
    if version is None or len(version.release) < 2 or (len(version.release) == 2 and version.is_prerelease):
        raise InvalidInputError(f"{text!r} is not a TensorFlow version. Write 2.19.1, or 2.19 for its newest patch.")
    return version


def _parse_distribution(text: str, platform: Platform) -> str:
    name = canonicalize_name(text)
    if name not in _DISTRIBUTIONS[platform]:
        raise InvalidInputError(
            f"{text!r} is no TensorFlow distribution for {platform}. Possible: {', '.join(_DISTRIBUTIONS[platform])}."
        )
    return name


def _python_order(wheel: Wheel) -> tuple[int, str]:
    python3 = re.search(r"-cp3(\d+)-", wheel.filename)
    return int(python3[1]) if python3 else 1000, wheel.filename


def _read(archive: ZipFile, ending: str) -> str:
    name = next((name for name in archive.namelist() if name.endswith(ending)), None)
    return archive.read(name).decode() if name else ""


def _cuda(archive: ZipFile) -> ReleaseCuda | None:
    build_info = _read(archive, "/python/platform/build_info.py")
    if not re.search(r"is_cuda_build\W+True", build_info):
        return None
    # build_info.py names the version and the GPUs only from 2.3 to 2.21, and cuda_config.h covers the others.
    config = _read(archive, "/cuda/cuda_config.h")
    version = re.search(r"cuda_version\W+(\d+\.\d+)", build_info) or re.search(r'TF_CUDA_VERSION "(\d+\.\d+)', config)
    listed = re.search(r"cuda_compute_capabilities\W+(.*?)\]", build_info) or re.search(r"_CAPABILITIES (.*)", config)
    numbers = re.findall(r"\d+", listed[1].replace(".", "")) if listed else []
    return ReleaseCuda(version=version[1] if version else None, architectures=[f"sm_{number}" for number in numbers])

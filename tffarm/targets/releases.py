"""Resolving a TensorFlow version, as a user writes it, to the wheel that holds its binaries."""

import re
from datetime import timedelta
from email import message_from_bytes
from functools import partial
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, RootModel

from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.platforms import Platform
from tffarm.targets import nightlies
from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import MetadataCache, get_or_fetch
from tffarm.targets.origins import Origin, Release, ReleaseCuda
from tffarm.targets.pythons import compatible_pythons, python_minor
from tffarm.targets.wheel import ListedWheel, Wheel

# The first release with a framework library for ops to link against.
OLDEST = Version("1.4")


class _Contents(BaseModel):
    release: Release | None
    """None for a stub wheel, which has no binaries and only requires another distribution."""
    requirements: list[str]


class _Listing(BaseModel):
    """One distribution's wheels for one platform."""

    wheels: dict[str, ListedWheel]
    """The wheel to build against, by version."""
    filenames: dict[str, list[str]] = {}
    """The file names of the wheels for Python 3, oldest Python first, by version."""
    yanked: dict[str, str] = {}
    """The reason that each yanked wheel was yanked, by file name."""


_Pythons = RootModel[list[str] | None]


class Releases:
    """Looks up TensorFlow releases in the package index, through the metadata cache."""

    def __init__(self, index: Index, cache: MetadataCache, refresh: timedelta) -> None:
        self._index = index
        self._cache = cache
        self._refresh = refresh

    def versions(self, platform: Platform, distribution: str | None = None, *, yanked: bool = False) -> list[Version]:
        """Return the available versions, oldest first. Yanked versions are included only with `yanked`."""
        names = [distribution] if distribution else platform.traits.distributions
        wheels = (wheel for name in names for wheel in self._listing(name, platform).wheels.values())
        return sorted({Version(wheel.version) for wheel in wheels if yanked or wheel.yanked is None})

    def find(self, version: str, platform: Platform, *, cuda: bool = False, distribution: str | None = None) -> Release:
        """Return the release for an exact `version`, or the newest patch that is not yanked for one such as 2.19."""
        if distribution is not None:
            distribution = _parse_distribution(distribution, platform)
        if distribution in platform.traits.nightlies or nightlies.names_a_nightly(version):
            return self._nightly(version, platform, cuda, distribution)
        wanted = parse_version(version)
        if len(wanted.release) > 2:
            return self._exact(wanted, platform, cuda, distribution)

        def patches(*, yanked: bool) -> list[Version]:
            versions = self.versions(platform, distribution, yanked=yanked)
            return [v for v in versions if v.release[:2] == wanted.release and not v.is_prerelease]

        for patch in reversed(patches(yanked=False)):
            # Its CUDA build may be yanked while its CPU build is not.
            release = self._exact(patch, platform, cuda, distribution)
            if release.yanked is None:
                return release
        withdrawn = patches(yanked=True)
        if withdrawn:
            raise InvalidInputError(
                f"Every release of {distribution or 'TensorFlow'} {wanted} that would do for {platform} is yanked. "
                f"To use one regardless, name it exactly: {', '.join(map(str, withdrawn))}."
            )
        raise self._not_found_error(wanted, platform, distribution)

    def offered_pythons(self, wheel: Wheel, platform: Platform) -> list[str]:
        """Return the Pythons that this wheel's release has a wheel for, oldest first."""
        return list(self._filenames_by_python(wheel, platform))

    def for_python(self, release: Release, platform: Platform, python: str) -> Release:
        """Return the same release with its wheel for that Python, or refuse a Python that it has none for."""
        wheel = release.origin.wheel
        if f"3.{python_minor(wheel.filename)}" == python:
            return release
        filenames = self._filenames_by_python(wheel, platform)
        if python not in filenames:
            raise InvalidInputError(
                f"{wheel.distribution} {wheel.version} cannot be built against on Python {python}. "
                f"For {platform}, `python` may be {', '.join(filenames)}."
            )
        filename = filenames[python]

        def fetch() -> Wheel:
            for listed in self._index.wheels(wheel.distribution):
                if listed.filename == filename:
                    return self._index.identify(listed)
            raise UnavailableError(f"The package index no longer lists {filename}.")

        chosen = get_or_fetch(self._cache, f"digest {filename}", Wheel, fetch, max_age=None)
        yanked = self._listing(wheel.distribution, platform).yanked.get(filename)
        return release.model_copy(update={"origin": Origin.of(chosen), "yanked": yanked})

    def pythons(self, wheel: Wheel, platform: Platform) -> list[str] | None:
        """Return the Pythons that a build against this wheel is compatible with, or None if no limit is known."""

        def fetch() -> _Pythons:
            filenames = self._listing(wheel.distribution, platform).filenames.get(wheel.version, [])
            others = [
                ListedWheel(distribution=wheel.distribution, version=wheel.version, filename=filename)
                for filename in filenames
                if filename != wheel.filename
            ]
            return _Pythons(compatible_pythons(self._index, self._cache, ListedWheel(**dict(wheel)), others))

        key = f"pythons {wheel.filename}"
        try:
            return get_or_fetch(self._cache, key, _Pythons, fetch, max_age=self._refresh).root
        except UnavailableError:
            # A mirror may hold only the wheel that is built against. The loaders still refuse another ABI.
            self._cache.put(key, _Pythons(None).model_dump_json())
            return None

    def _filenames_by_python(self, wheel: Wheel, platform: Platform) -> dict[str, str]:
        filenames: dict[str, str] = {}
        for filename in self._listing(wheel.distribution, platform).filenames.get(wheel.version, []):
            # A wheel such as cp313-cp313t is for the interpreter that has no global lock.
            if not re.search(r"-cp3\d+t-", filename):
                filenames.setdefault(f"3.{python_minor(filename)}", filename)
        return filenames

    def _nightly(self, text: str, platform: Platform, cuda: bool, distribution: str | None) -> Release:
        names = platform.traits.nightlies
        if distribution and distribution not in names:
            raise InvalidInputError(
                f"{text} is a nightly, and {distribution} has none. Leave out `distribution`, or name one of "
                f"{', '.join(names)}."
            )
        # The builds for a nightly stay in the cache after the index has deleted it.
        if nightlies.is_exact(text) and self._cache.get(_release_key(Version(text), platform, cuda, distribution)):
            return self._exact(Version(text), platform, cuda, distribution)
        names = (distribution,) if distribution else names
        available = [one for name in names for one in self.versions(platform, name, yanked=nightlies.is_exact(text))]
        version = nightlies.choose_nightly(text, available, f"{distribution or 'nightly'} for {platform}")
        return self._exact(version, platform, cuda, distribution)

    def _exact(self, version: Version, platform: Platform, cuda: bool, distribution: str | None) -> Release:
        """Return the release of an exact version.

        The first choice of wheel is cached for ever, which keeps builds' cache keys stable. Only if that wheel is
        yanked is another chosen.
        """

        def chosen(key: str, max_age: timedelta | None) -> Release:
            fetch = partial(self._choose, version, platform, cuda, distribution)
            release = get_or_fetch(self._cache, key, Release, fetch, max_age=max_age)
            reasons = self._listing(release.origin.distribution, platform).yanked
            return release.model_copy(update={"yanked": reasons.get(release.origin.wheel.filename)})

        key = _release_key(version, platform, cuda, distribution)
        first = chosen(key, None)
        return first if first.yanked is None else chosen(f"{key} once yanked", self._refresh)

    def _choose(self, version: Version, platform: Platform, cuda: bool, distribution: str | None) -> Release:
        found, yanked = False, None
        names = platform.traits.nightlies if version.is_devrelease else platform.traits.distributions
        for name in [distribution] if distribution else names:
            release = self._follow(name, str(version), platform)
            if release:
                if release.cuda or not cuda:
                    if release.yanked is None:
                        return release
                    yanked = yanked or release
                found = True
        if yanked:
            return yanked
        if found:
            raise InvalidInputError(
                f"{distribution or 'TensorFlow'} {version} has no CUDA build for {platform}. Leave out "
                f"{'`distribution` or ' if distribution else ''}`cuda`."
            )
        raise self._not_found_error(version, platform, distribution)

    def _follow(self, distribution: str, version: str, platform: Platform) -> Release | None:
        """Return the distribution's release, following a stub wheel to the distribution that it requires."""
        listed = self._listing(distribution, platform).wheels.get(version)
        if listed is None:
            return None
        identify = partial(self._index.identify, listed)
        key = f"digest {listed.filename}"
        wheel = identify() if listed.sha256 else get_or_fetch(self._cache, key, Wheel, identify, max_age=None)
        contents = get_or_fetch(
            self._cache, f"contents {wheel.sha256}", _Contents, lambda: self._inspect(wheel), max_age=None
        )
        if contents.release:
            return contents.release.model_copy(update={"yanked": listed.yanked})
        machine = {
            "platform_system": platform.system.name,
            "platform_machine": platform.traits.machine,
        }
        for requirement in map(Requirement, contents.requirements):
            name = canonicalize_name(requirement.name)
            applies = requirement.marker is None or requirement.marker.evaluate(machine)
            if applies and name != distribution and name in platform.traits.all_distributions:
                return self._follow(name, version, platform)
        return None

    def _inspect(self, wheel: Wheel) -> _Contents:
        with self._index.browse(wheel) as archive:
            names = "\n".join(archive.namelist())
            if "/libtensorflow_framework." not in names:
                metadata = message_from_bytes(_read(archive, ".dist-info/METADATA").encode())
                return _Contents(release=None, requirements=metadata.get_all("Requires-Dist", []))
            release = Release(
                origin=Origin.of(wheel), cuda=_cuda(archive), has_standalone_runtime="/libtensorflow_cc." in names
            )
            return _Contents(release=release, requirements=[])

    def _listing(self, distribution: str, platform: Platform) -> _Listing:
        def fetch() -> _Listing:
            listed = self._index.wheels(distribution)
            listing = _Listing(wheels={})
            for wheel in sorted(listed, key=_python_order):
                if not platform.has_wheel(wheel.filename) or Version(wheel.version) < OLDEST:
                    continue
                # Each version gets its wheel for the oldest Python 3, which stays the same when wheels are added.
                first = listing.wheels.setdefault(wheel.version, wheel)
                if wheel.yanked is not None:
                    listing.yanked[wheel.filename] = wheel.yanked
                elif first.yanked is not None:
                    listing.wheels[wheel.version] = wheel
                if python_minor(wheel.filename):
                    listing.filenames.setdefault(wheel.version, []).append(wheel.filename)
            return listing

        return get_or_fetch(self._cache, f"wheels {distribution} {platform}", _Listing, fetch, max_age=self._refresh)

    def _not_found_error(self, version: Version, platform: Platform, distribution: str | None) -> InvalidInputError:
        stable = [v for v in self.versions(platform, distribution) if not v.is_prerelease]
        patches = [str(v) for v in stable if v.release[:2] == version.release[:2] and v != version]
        if patches:
            possible = f"That series has {', '.join(patches)}."
        else:
            possible = f"Possible: {', '.join(dict.fromkeys(f'{v.major}.{v.minor}' for v in stable)) or 'none'}."
        return InvalidInputError(
            f"{distribution or 'TensorFlow'} {version} has no wheel for {platform} to build against. {possible}"
        )


def parse_version(text: str) -> Version:
    try:
        version = Version(text)
    except InvalidVersion:
        version = None
    if version is None or len(version.release) < 2 or (len(version.release) == 2 and version.is_prerelease):
        raise InvalidInputError(f"{text!r} is not a TensorFlow version. Write 2.19.1, or 2.19 for its newest patch.")
    return version


def _parse_distribution(text: str, platform: Platform) -> str:
    name = canonicalize_name(text)
    if name not in platform.traits.all_distributions:
        possible = ", ".join(platform.traits.all_distributions)
        raise InvalidInputError(f"{text!r} is no TensorFlow distribution for {platform}. Possible: {possible}.")
    return name


def _release_key(version: Version, platform: Platform, cuda: bool, distribution: str | None) -> str:
    return f"release {version} {platform} {'cuda' if cuda else 'cpu'} {distribution or 'smallest'}"


def _python_order(wheel: ListedWheel) -> tuple[int, str]:
    return python_minor(wheel.filename) or 1000, wheel.filename


def _read(archive: ZipFile, ending: str) -> str:
    name = next((name for name in archive.namelist() if name.endswith(ending)), None)
    return archive.read(name).decode() if name else ""


def _cuda(archive: ZipFile) -> ReleaseCuda | None:
    return ReleaseCuda.read(_read(archive, "/python/platform/build_info.py"), _read(archive, "/cuda/cuda_config.h"))

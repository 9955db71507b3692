"""Resolving a TensorFlow version to one build on conda-forge, and to the packages that it is linked against.

Builds of one version differ in their protobuf and Abseil, so a build is chosen as conda would choose it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from packaging.version import Version
from pydantic import BaseModel, RootModel

from tffarm.errors import InvalidInputError, NotFoundError
from tffarm.platforms import Platform
from tffarm.targets.metadata_cache import MetadataCache, get_or_fetch
from tffarm.targets.origins import CONDA_DISTRIBUTION, Origin, Release, ReleaseCuda
from tffarm.targets.packages import PackageSet, Pin
from tffarm.targets.releases import parse_version

if TYPE_CHECKING:
    from rattler import RepoDataRecord

PYTHON_PACKAGE = "tensorflow-base"
"""The package with TensorFlow's files. `tensorflow`, `tensorflow-cpu` and `tensorflow-gpu` only depend on it."""
C_PACKAGE = "libtensorflow"

_MACHINE = {"__glibc": "2.28", "__archspec": "1 x86_64_v3", "__cuda": "99"}
"""The virtual packages to solve for: a sandbox's glibc, a processor with AVX2, and any driver."""

_FIRST_WITH_STANDALONE_RUNTIME = Version("2.12")
# TensorFlow opens these only when it uses a GPU, and they are gigabytes.
_CUDA_LIBRARIES = re.compile(r"cudatoolkit|cudnn|cuda-.+|lib(cu(?!rl$).+|nvjitlink)")
_ABI_PACKAGES = ("libprotobuf", "libabseil", "abseil-cpp")
_MAX_BUILDS_TO_SOLVE = 4


class CondaBuild(BaseModel, frozen=True):
    """One file of a package in the channel."""

    version: str
    build: str
    number: int
    timestamp: float
    filename: str
    sha256: str

    @property
    def python(self) -> str | None:
        return python_of(self.build)

    @property
    def cuda(self) -> str | None:
        match = re.match(r"cuda_?(\d+)(\d)", self.build)
        return f"{match[1]}.{match[2]}" if match else None

    @property
    def preference(self) -> tuple[Version, int, Version, Version, float]:
        return (
            Version(self.version),
            self.number,
            Version(self.cuda or "0"),
            Version(self.python or "0"),
            self.timestamp,
        )


_Builds = RootModel[list[CondaBuild]]


class CondaReleases:
    """Looks up TensorFlow in the conda channel, through the metadata cache."""

    def __init__(self, channel: str, cache: MetadataCache, refresh: timedelta) -> None:
        self._channel = channel
        self._cache = cache
        self._refresh = refresh

    def builds(self, platform: Platform, package: str = PYTHON_PACKAGE) -> list[CondaBuild]:
        """Return a package's builds, the preferred one first. Other platforms than the workers' own have none."""

        def fetch() -> _Builds:
            from tffarm.targets.conda import list_records

            records = list_records(package, platform.traits.conda_subdir, self._channel)
            builds = [_build_of(record) for record in records if record.sha256]
            return _Builds(sorted(builds, key=lambda build: (build.preference, build.filename), reverse=True))

        if not platform.traits.is_native:
            return []
        return get_or_fetch(
            self._cache, f"conda builds {package} {platform}", _Builds, fetch, max_age=self._refresh
        ).root

    def versions(self, platform: Platform, package: str = PYTHON_PACKAGE) -> list[Version]:
        """Return a package's versions, oldest first."""
        return sorted({Version(build.version) for build in self.builds(platform, package)})

    def find(
        self,
        version: str,
        platform: Platform,
        *,
        cuda: bool = False,
        python: str | None = None,
        build: str | None = None,
        package: str = PYTHON_PACKAGE,
    ) -> Release:
        """Return the newest build that suits, of an exact `version` or of a minor such as 2.19.

        Without `cuda` that is a CPU build, if the version has one. What a build depends on is cached for ever, so a
        request keeps its cache key until conda-forge publishes a newer build.

        An exact `build` that cannot be had raises NotFoundError, since a client that has it installed can upload it.
        """
        missing = NotFoundError if build else InvalidInputError
        if not platform.traits.is_native:
            raise missing(
                f"The farm builds for conda-forge's TensorFlow only on {Platform.LINUX_X86_64}, not on {platform}."
            )
        candidates = _candidates(self.builds(platform, package), package, parse_version(version), cuda, python, build)
        choose = partial(self._first_installable, candidates[:_MAX_BUILDS_TO_SOLVE], package, platform)
        key = f"conda choice {[one.sha256 for one in candidates[:_MAX_BUILDS_TO_SOLVE]]}"
        try:
            return get_or_fetch(self._cache, key, Release, choose, max_age=self._refresh)
        except InvalidInputError as error:
            raise missing(str(error)) from error

    def offered_pythons(self, origin: Origin, platform: Platform) -> list[str]:
        """Return this build's own Python, and then the others that its version has a build for, oldest first."""
        builds = [one for one in self.builds(platform) if one.version == origin.version]
        others = sorted((one.python for one in builds if one.python), key=Version)
        return list(dict.fromkeys(filter(None, [python_of(origin.conda_build or ""), *others])))

    def solve(self, specs: Sequence[str], platform: Platform) -> PackageSet:
        """Return a whole environment that has TensorFlow. The first answer is kept, so all builds share one prefix."""

        def fetch() -> PackageSet:
            from tffarm.targets.conda import pins_of, solve_records

            records = solve_records(specs, platform.traits.conda_subdir, self._channel, _MACHINE)
            return PackageSet(name="python", packages=pins_of(records))

        return get_or_fetch(self._cache, f"conda environment {sorted(specs)}", PackageSet, fetch, max_age=None)

    def _first_installable(self, candidates: Sequence[CondaBuild], package: str, platform: Platform) -> Release:
        """Pass over a build whose dependencies the channel lacks, as conda does."""
        errors = []
        for build in candidates:
            try:
                solve = partial(self._solve, build, package, platform)
                return get_or_fetch(self._cache, f"conda release {build.sha256}", Release, solve, max_age=None)
            except InvalidInputError as error:
                errors.append(error)
        raise errors[0]

    def _solve(self, build: CondaBuild, package: str, platform: Platform) -> Release:
        from tffarm.targets.conda import pins_of, solve_records

        spec = f"{package} =={build.version} {build.build}"
        records = solve_records([spec], platform.traits.conda_subdir, self._channel, _MACHINE)
        # One build may be published in both of conda's formats, so this is the solver's file.
        native = _native_packages(records, package)
        root = _build_of(native[0])
        return Release(
            origin=Origin(
                distribution=CONDA_DISTRIBUTION,
                version=root.version,
                filename=root.filename,
                sha256=root.sha256,
                packages=PackageSet(name=package, packages=pins_of(native)),
            ),
            cuda=ReleaseCuda(version=root.cuda, architectures=[]) if root.cuda else None,
            has_standalone_runtime=package == C_PACKAGE or Version(root.version) >= _FIRST_WITH_STANDALONE_RUNTIME,
        )


def python_of(build: str) -> str | None:
    """Return the Python that a build string names."""
    match = re.search(r"py(\d)(\d+)h", build)
    return f"{match[1]}.{match[2]}" if match else None


def abi_packages(origin: Origin) -> list[Pin]:
    """Return the protobuf and Abseil that a conda package depends on."""
    return [pin for pin in origin.packages.pins if pin.name in _ABI_PACKAGES] if origin.packages else []


def _build_of(record: "RepoDataRecord") -> CondaBuild:
    assert record.sha256
    return CondaBuild(
        version=str(record.version),
        build=str(record.build),
        number=record.build_number,
        timestamp=record.timestamp.timestamp() if record.timestamp else 0,
        filename=record.file_name,
        sha256=record.sha256.hex(),
    )


def _candidates(
    builds: Sequence[CondaBuild], package: str, wanted: Version, cuda: bool, python: str | None, build: str | None
) -> list[CondaBuild]:
    """Narrow the builds by each part of the request in turn, and refuse the part that leaves none."""

    def is_wanted(version: Version) -> bool:
        return version == wanted if len(wanted.release) > 2 else version.release[:2] == wanted.release

    subject = f"conda-forge's {package} {wanted}"
    found = [one for one in builds if is_wanted(Version(one.version))]
    if not found:
        versions = _listed(one.version for one in reversed(builds))
        missing = NotFoundError if build else InvalidInputError
        raise missing(f"conda-forge has no {package} {wanted}. Possible: {versions}.")
    if build:
        possible, found = found, [one for one in found if one.build == build]
        if not found:
            raise NotFoundError(f"{subject} has no build {build}. Possible: {_listed(b.build for b in possible)}.")
        subject += f" {build}"
    if cuda:
        found = [one for one in found if one.cuda]
        if not found:
            versions = _listed(one.version for one in reversed(builds) if one.cuda)
            raise InvalidInputError(
                f"{subject} has no CUDA build. Leave out `cuda`. Versions that have one: {versions}."
            )
        subject += " with CUDA"
    if python:
        possible, found = found, [one for one in found if one.python in (python, None)]
        if not found:
            pythons = _listed(sorted((one.python for one in possible if one.python), key=Version))
            raise InvalidInputError(f"{subject} is not for Python {python}. `python` may be {pythons}.")
    return _in_order(found)


def _in_order(builds: Sequence[CondaBuild]) -> list[CondaBuild]:
    """Prefer the newest version, the CPU, Python 3, and then the build number that conda gives the most Pythons."""
    newest = {(one.version, bool(one.cuda), one.python): one for one in reversed(builds)}.values()
    counts = Counter((one.version, bool(one.cuda), one.number) for one in newest)
    popularity = {one: counts[one.version, bool(one.cuda), one.number] for one in newest}
    return sorted(
        builds,
        key=lambda one: (Version(one.version), not one.cuda, one.python != "2.7", popularity.get(one, 0)),
        reverse=True,
    )


def _listed(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(values)) or "none"


def _native_packages(solved: Sequence["RepoDataRecord"], package: str) -> list["RepoDataRecord"]:
    """Return a package, and after it those of its dependencies that its libraries need in order to load."""
    records = {record.name.normalized: record for record in solved}
    depends = {name: [re.split(r"[\s=<>!~\[]", spec)[0] for spec in one.depends] for name, one in records.items()}

    def is_native(name: str) -> bool:
        is_python = {"python", "python_abi"} & {name, *depends[name]}
        return not is_python and not _CUDA_LIBRARIES.fullmatch(name)

    names = [package]
    for name in names:
        names += [one for one in dict.fromkeys(depends[name]) if one in records and one not in names and is_native(one)]
    return [records[name] for name in names]

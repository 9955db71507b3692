"""The wheels that an environment could have: which suit it, which are preferred, and what each requires."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from email import message_from_bytes
from functools import cache

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.targets.environments import EnvironmentSpec, is_tensorflow
from tffarm.targets.index import Index, PublishedWheel
from tffarm.targets.wheel import ListedWheel

# pip 20.3 knows the tags manylinux_2_x, and setuptools 40.8 is the first whole PEP 517 backend. setuptools 80 began to
# remove what old projects' setup.py use, such as pkg_resources.
BUILD_TOOLS = {"pip": SpecifierSet(">=20.3"), "setuptools": SpecifierSet(">=40.8,<80"), "wheel": SpecifierSet()}
"""What every environment has besides TensorFlow. Any requirement overrules these bounds."""

# setuptools prefers an installed `packaging` to its own copy, and fails if that is too old.
_UNDECLARED = (("setuptools>=71", "packaging>=24"), ("setuptools>=77", "packaging>=24.2"))
# A project's first releases are often placeholders.
_TIME_TO_MATURE = timedelta(days=365)
_MAX_VERSIONS_TO_SEARCH = 40
_MAX_METADATA_BYTES = 4 << 20


class Candidates:
    """Offers the versions of TensorFlow's day first. Every `name` is normalised.

    A release rarely caps what it requires, and later versions of protobuf and NumPy break it.
    """

    def __init__(self, index: Index, spec: EnvironmentSpec) -> None:
        self._index = index
        self._spec = spec
        self._ranks = {tag: rank for rank, tag in enumerate(_tags(spec))}
        self._markers = _markers(spec)
        self._project = cache(index.project)
        self._suitable = cache(self._list_suitable)
        self._declared = cache(self._read_requirements)
        self._tensorflow = self._find_tensorflow()
        self._newest: set[str] = set()
        for name in spec.newest:
            self._take_newest(canonicalize_name(name))

    def matching(self, name: str, specifier: SpecifierSet) -> Iterator[PublishedWheel]:
        """Yield a wheel of each version that suits the environment and the specifier, the preferred one first."""
        if is_tensorflow(name):
            yield from self._tensorflow
            return
        files = self._suitable(name)
        versions = set(specifier.filter(file.wheel.version for file in files))
        files = self._in_order(name, [file for file in files if file.wheel.version in versions])
        yield from (file for file in self._for_this_tensorflow(files) if self._declared(file) is not None)

    def requirements(self, file: PublishedWheel, extras: Iterable[str] = ()) -> list[Requirement]:
        """Return what a wheel requires in this environment."""
        return [one for one in self._declared(file) or [] if self.applies(one, extras)]

    def applies(self, requirement: Requirement, extras: Iterable[str] = ()) -> bool:
        marker = requirement.marker
        try:
            return not marker or any(marker.evaluate(self._markers | {"extra": extra}) for extra in extras or [""])
        except (UndefinedComparison, UndefinedEnvironmentName) as error:
            raise InvalidInputError(f"The marker of the requirement {requirement} cannot be evaluated.") from error

    def why_none(self, name: str, specifier: SpecifierSet) -> str | None:
        """Return the reason that no wheel matches, or None if one does."""
        if any(self.matching(name, specifier)):
            return None
        project = self._project(name)
        of_wheels = {Version(file.wheel.version) for file in project.wheels}
        if not of_wheels and not project.source_versions:
            return f"the package index has no project named {name}"
        if any(specifier.filter(file.wheel.version for file in self._suitable(name))):
            return "the metadata of its wheels is invalid"
        if any(specifier.filter(of_wheels)):
            return f"it has no wheel for Python {self._spec.python} on {self._spec.platform}"
        if any(specifier.filter(project.source_versions)):
            return "it is published only as a source distribution, and the farm installs only wheels"
        return f"no such version is published, and the newest is {max(of_wheels | project.source_versions)}"

    def _find_tensorflow(self) -> list[PublishedWheel]:
        """Return the spec's TensorFlow. One that is on no index has the day of the release that it follows."""
        wheel = self._spec.tensorflow
        if wheel.is_on_index and not self._spec.conda:
            return [file for file in self._project(wheel.distribution).wheels if file.wheel.filename == wheel.filename]
        days = {Version(file.wheel.version): file.uploaded for file in self._project("tensorflow").wheels}
        followed = max((one for one in days if one.release <= Version(wheel.version).release), default=None)
        return [PublishedWheel(ListedWheel(**dict(wheel)), None, days[followed] if followed else None)]

    def _take_newest(self, name: str) -> None:
        """Prefer the newest version of a distribution, and of all that it requires, as pip would give it."""
        if name in self._newest or is_tensorflow(name):
            return
        self._newest.add(name)
        file = next(self.matching(name, SpecifierSet()), None)
        for requirement in self.requirements(file) if file else []:
            self._take_newest(canonicalize_name(requirement.name))

    def _in_order(self, name: str, oldest_first: list[PublishedWheel]) -> list[PublishedWheel]:
        """Order versions from the day backwards, then later ones, and last those that are to be avoided."""
        day, bounds = self._day(name), BUILD_TOOLS.get(name, SpecifierSet())
        later = [file for file in oldest_first if day and file.uploaded and file.uploaded > day]
        earlier = set(oldest_first).difference(later)
        ordered = [*(file for file in reversed(oldest_first) if file in earlier), *later]

        def faults(file: PublishedWheel) -> tuple[bool, bool, bool]:
            version = Version(file.wheel.version)
            return file.wheel.yanked is not None, version not in bounds, version.is_prerelease

        return sorted(ordered, key=faults)

    def _day(self, name: str) -> datetime | None:
        """Return the day whose version is preferred, or None for the newest."""
        day = next((file.uploaded for file in self._tensorflow), None)
        if not day or name in self._newest:
            return None
        first = self._project(name).first_uploaded
        return first + _TIME_TO_MATURE if first and first > day else day

    def _for_this_tensorflow(self, files: list[PublishedWheel]) -> list[PublishedWheel]:
        """If the preferred version was made for another TensorFlow, put first one that was made for this one.

        Later versions are searched first, since a companion such as tf-keras is released some days after TensorFlow.
        """
        if not files or all(self._admits_tensorflow(files[0])):
            return files
        preferred = Version(files[0].wheel.version)
        others = (file for file in files[1:] if file.wheel.yanked is None)
        later_first = sorted(others, key=lambda file: Version(file.wheel.version) < preferred)
        for file in later_first[:_MAX_VERSIONS_TO_SEARCH]:
            verdicts = self._admits_tensorflow(file)
            if verdicts and all(verdicts):
                return list(dict.fromkeys([file, *files]))
        return files

    def _admits_tensorflow(self, file: PublishedWheel) -> list[bool]:
        """Return, for each bound that a wheel puts on TensorFlow, whether this release is within it."""
        bounds = (one.specifier for one in self.requirements(file) if is_tensorflow(one.name) and one.specifier)
        return [bound.contains(self._spec.tensorflow.version, prereleases=True) for bound in bounds]

    def _list_suitable(self, name: str) -> list[PublishedWheel]:
        """Return the best wheel of each version, oldest first."""
        ranks = {file: self._rank(file) for file in self._project(name).wheels}
        best: dict[Version, PublishedWheel] = {}
        for file in sorted(ranks, key=ranks.__getitem__):
            if ranks[file] < len(self._ranks) and self._admits_python(file):
                best.setdefault(Version(file.wheel.version), file)
        return [best[version] for version in sorted(best)]

    def _admits_python(self, file: PublishedWheel) -> bool:
        try:
            return self._markers["python_full_version"] in SpecifierSet(file.requires_python or "")
        except InvalidSpecifier:
            # As pip does. Old wheels have such as `>=3.6.*`.
            return True

    def _rank(self, file: PublishedWheel) -> int:
        tags = parse_wheel_filename(file.wheel.filename)[3]
        return min(self._ranks.get(tag, len(self._ranks)) for tag in tags)

    def _read_requirements(self, file: PublishedWheel) -> list[Requirement] | None:
        """Return all that a wheel may require, or None if its metadata is invalid."""
        if not self._spec.tensorflow.is_on_index and file in self._tensorflow:
            return list(map(Requirement, self._spec.declared))
        with self._index.browse(file.wheel) as archive:
            names = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
            if not names:
                return None
            with archive.open(min(names, key=lambda name: name.count("/"))) as member:
                metadata = message_from_bytes(member.read(_MAX_METADATA_BYTES))
        texts = list(map(str, metadata.get_all("Requires-Dist", [])))
        for subject, needed in _UNDECLARED:
            releases = Requirement(subject)
            if releases.name == file.wheel.distribution and file.wheel.version in releases.specifier:
                texts.append(needed)
        try:
            return list(map(Requirement, texts))
        except InvalidRequirement:
            return None


def _tags(spec: EnvironmentSpec) -> list[Tag]:
    """Return the tags of the wheels that run in a sandbox, which has glibc 2.28. The best comes first."""
    systems = [*(f"manylinux_2_{minor}" for minor in range(28, 4, -1)), "manylinux2014", "manylinux2010", "manylinux1"]
    platforms = [f"{system}_{spec.platform.traits.machine}" for system in systems]
    version, abi = Version(spec.python).release, f"cp{spec.python.replace('.', '')}"
    return [
        *cpython_tags(version, [f"{abi}m" if version < (3, 8) else abi], platforms),
        *compatible_tags(version, abi, platforms),
    ]


def _markers(spec: EnvironmentSpec) -> dict[str, str]:
    # The interpreter is the last patch of its series that conda-forge built.
    full_version = f"{spec.python}.99"
    return {
        "python_version": spec.python,
        "python_full_version": full_version,
        "implementation_version": full_version,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": spec.platform.traits.machine,
        # Left out, these would be those of the machine that plans.
        "platform_release": "0",
        "platform_version": "0",
    }

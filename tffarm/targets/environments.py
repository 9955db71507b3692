"""Resolving a Python environment around one TensorFlow wheel. Only wheels are chosen, so no package's code runs."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from email import message_from_bytes
from functools import cache
from typing import Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel
from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver

from tffarm.errors import InvalidInputError
from tffarm.platforms import Platform
from tffarm.targets.index import Index, PublishedWheel
from tffarm.targets.packages import PackageSet, pinned_sets
from tffarm.targets.wheel import Wheel

# setuptools 80 began to remove what old projects' setup.py use, such as pkg_resources.
BUILD_REQUIREMENTS = ("pip", "setuptools<80", "wheel")
"""What every environment has besides TensorFlow."""

# The sandbox has glibc 2.28. The best tag comes first.
_PLATFORMS = [
    *(f"manylinux_2_{minor}_x86_64" for minor in range(28, 4, -1)),
    *(f"manylinux{name}_x86_64" for name in (2014, 2010, 1)),
]
# Old releases require versions of these that were never published as wheels. conda-forge has built them.
_ALSO_ON_CONDA_FORGE = ("absl-py", "gast", "termcolor", "wrapt")
# The same goes for these, which TensorFlow does not import.
_NEVER_IMPORTED = ("clang", "html5lib")
_MAX_ROUNDS = 2000


class EnvironmentSpec(BaseModel, frozen=True):
    """What is wanted of a Python environment."""

    tensorflow: Wheel
    python: str
    platform: Platform = Platform.LINUX_X86_64
    requirements: tuple[str, ...] = ()
    """pip's requirements besides TensorFlow, and besides pip, setuptools and wheel, which every environment has."""
    newest: tuple[str, ...] = ()
    """The distributions to take in their newest version, and not in that of TensorFlow's day."""

    def with_requirements(self, more: Iterable[str]) -> Self:
        return self.model_copy(update={"requirements": tuple(sorted({*self.requirements, *more}))})


class Environment(BaseModel, frozen=True):
    """A Python for Linux on x86_64, and the exact wheels to install for it."""

    python: str
    """Its version, such as 3.11."""
    interpreter: PackageSet
    wheels: tuple[Wheel, ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def label(self) -> str:
        return f"python-{self.python}-{self.digest[:12]}"


def resolve_environment(
    index: Index,
    solve: Callable[[Sequence[str]], PackageSet],
    tensorflow: Wheel,
    python: str,
    requirements: Sequence[str],
) -> Environment:
    """Choose the wheels that satisfy this TensorFlow and `requirements`. `solve` chooses conda packages."""
    provider = _Provider(index, tensorflow, python)
    wanted = [f"{tensorflow.distribution}=={tensorflow.version}", *requirements]
    subject = f"{tensorflow.distribution} {tensorflow.version} cannot be installed for Python {python}"
    try:
        chosen = Resolver(provider, BaseReporter()).resolve(map(Requirement, wanted), _MAX_ROUNDS).mapping.values()
    except ResolutionImpossible as error:
        unmet = ", ".join(sorted({str(cause.requirement) for cause in error.causes}))
        raise InvalidInputError(f"{subject}: no wheel satisfies {unmet}. Try another `python`.") from error
    except (ResolutionTooDeep, InvalidRequirement) as error:
        raise InvalidInputError(f"{subject}: its requirements cannot be resolved.") from error
    listed = {candidate.file.wheel for candidate in chosen}
    wheels = [tensorflow if one.filename == tensorflow.filename else index.identify(one) for one in listed]
    from_conda = sorted({spec for candidate in chosen for spec in provider.conda_specs(candidate)})
    interpreter = pinned_sets("command").get(f"python-{python}")
    if from_conda or not interpreter:
        interpreter = solve([f"python {python}.* *_cp*", *from_conda])
    return Environment(
        python=python,
        interpreter=PackageSet(name="python", packages=interpreter.packages),
        wheels=tuple(sorted(wheels, key=lambda wheel: wheel.filename)),
    )


@dataclass(frozen=True)
class _Candidate:
    """One version of a distribution, with the extras that are wanted of it."""

    file: PublishedWheel
    extras: frozenset[str]

    @property
    def name(self) -> str:
        return canonicalize_name(self.file.wheel.distribution)


_Key = tuple[str, frozenset[str]]


class _Provider(AbstractProvider[Requirement, _Candidate, _Key]):
    """Offers resolvelib the versions of TensorFlow's day first.

    A release rarely caps what it requires, and later versions of protobuf and NumPy break it.
    """

    def __init__(self, index: Index, tensorflow: Wheel, python: str) -> None:
        self._index = index
        self._tensorflow = tensorflow
        version = Version(python).release
        abi = f"cp{python.replace('.', '')}"
        tags = [
            *cpython_tags(version, [f"{abi}m" if version < (3, 8) else abi], _PLATFORMS),
            *compatible_tags(version, abi, _PLATFORMS),
        ]
        self._ranks = {tag: rank for rank, tag in enumerate(tags)}
        # The interpreter is the last patch of its series that conda-forge built.
        self._python = f"{python}.99"
        self._markers = {
            "python_version": python,
            "python_full_version": self._python,
            "implementation_version": self._python,
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": "x86_64",
        }
        self._files = cache(self._list_files)
        self._requires = cache(self._read_requirements)
        published = index.published(tensorflow.distribution)
        self._own = [file for file in published if file.wheel.filename == tensorflow.filename]

    def identify(self, requirement_or_candidate: Requirement | _Candidate) -> _Key:
        return canonicalize_name(requirement_or_candidate.name), frozenset(requirement_or_candidate.extras)

    def get_preference(self, identifier: _Key, *others: object, **named: object) -> tuple[bool, str]:
        return identifier[0] != self._tensorflow.distribution, identifier[0]

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[Requirement]],
        incompatibilities: Mapping[_Key, Iterator[_Candidate]],
    ) -> list[_Candidate]:
        name, extras = identifier
        specifier = SpecifierSet(",".join(str(requirement.specifier) for requirement in requirements[identifier]))
        refused = set(incompatibilities[identifier])
        return [one for file in self._matching(name, specifier) if (one := _Candidate(file, extras)) not in refused]

    def is_satisfied_by(self, requirement: Requirement, candidate: _Candidate) -> bool:
        return requirement.specifier.contains(candidate.file.wheel.version, prereleases=True)

    def get_dependencies(self, candidate: _Candidate) -> list[Requirement]:
        itself = [Requirement(f"{candidate.name}=={candidate.file.wheel.version}")] if candidate.extras else []
        return [*itself, *(one for one in self._applicable(candidate) if not self._is_known_to_lack_wheels(one))]

    def conda_specs(self, candidate: _Candidate) -> list[str]:
        """Return the specs of what a candidate requires that only conda-forge has built."""
        lacking = filter(self._is_known_to_lack_wheels, self._applicable(candidate))
        return [f"{name} {one.specifier}" for one in lacking if (name := self.identify(one)[0]) in _ALSO_ON_CONDA_FORGE]

    def _is_known_to_lack_wheels(self, requirement: Requirement) -> bool:
        name = canonicalize_name(requirement.name)
        return name in (*_ALSO_ON_CONDA_FORGE, *_NEVER_IMPORTED) and not self._matching(name, requirement.specifier)

    def _applicable(self, candidate: _Candidate) -> Iterator[Requirement]:
        environments = [self._markers | {"extra": extra} for extra in candidate.extras or [""]]
        for requirement in self._requires(candidate.file):
            if not requirement.marker or any(map(requirement.marker.evaluate, environments)):
                yield requirement

    def _matching(self, name: str, specifier: SpecifierSet) -> list[PublishedWheel]:
        files = self._own if name == self._tensorflow.distribution else self._files(name)
        versions = set(specifier.filter(file.wheel.version for file in files))
        return [file for file in files if file.wheel.version in versions]

    def _list_files(self, name: str) -> list[PublishedWheel]:
        """Return the best wheel of each version: from TensorFlow's day backwards, then later ones, then yanked ones."""
        best: dict[Version, PublishedWheel] = {}
        for file in sorted(filter(self._suits, self._index.published(name)), key=self._rank):
            best.setdefault(Version(file.wheel.version), file)
        day = next((file.uploaded for file in self._own), None)
        oldest_first = [best[version] for version in sorted(best)]
        later = [file for file in oldest_first if day and file.uploaded and file.uploaded > day]
        ordered = dict.fromkeys([*(file for file in reversed(oldest_first) if file not in later), *later])
        return sorted(ordered, key=lambda file: file.wheel.yanked is not None)

    def _suits(self, file: PublishedWheel) -> bool:
        try:
            return self._rank(file) < len(self._ranks) and self._python in SpecifierSet(file.requires_python or "")
        except InvalidSpecifier:
            # As pip does. Old wheels have such as `>=3.6.*`.
            return True

    def _rank(self, file: PublishedWheel) -> int:
        tags = parse_wheel_filename(file.wheel.filename)[3]
        return min(self._ranks.get(tag, len(self._ranks)) for tag in tags)

    def _read_requirements(self, file: PublishedWheel) -> list[Requirement]:
        with self._index.browse(file.wheel) as archive:
            names = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
            metadata = message_from_bytes(archive.read(min(names, key=lambda name: name.count("/"))))
        return [Requirement(text) for text in metadata.get_all("Requires-Dist", [])]

"""Resolving a Python environment around one TensorFlow wheel. Only wheels are chosen, so no package's code runs."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver
from resolvelib.resolvers import Criterion
from resolvelib.structs import RequirementInformation

from tffarm.errors import InvalidInputError
from tffarm.platforms import Platform
from tffarm.targets.candidates import BUILD_TOOLS, Candidates
from tffarm.targets.environments import Emulation, Environment, EnvironmentSpec, is_tensorflow
from tffarm.targets.index import Index, PublishedWheel
from tffarm.targets.packages import PackageSet, pinned_sets

Solve = Callable[[Sequence[str], Platform], PackageSet]
"""A function that chooses conda packages."""

# Old releases require versions of these that were never published as wheels. conda-forge has built them.
_ALSO_ON_CONDA_FORGE = ("absl-py", "gast", "termcolor", "wrapt")
# The same goes for these, which TensorFlow runs without. They are left out, unless the request names them.
_OPTIONAL = ("clang", "html5lib", "jax")
_MAX_ROUNDS = 2000
_MAX_BACKTRACKING_SECONDS = 30
_MAX_QUOTED = 4


def resolve_environment(index: Index, solve: Solve, spec: EnvironmentSpec) -> Environment:
    """Choose the interpreter and the wheels, or refuse the requirement that cannot be met."""
    tensorflow, native = spec.tensorflow, Platform.LINUX_X86_64
    requested = [Requirement(tensorflow.distribution), *map(_parse, [*BUILD_TOOLS, *spec.requirements])]
    candidates = Candidates(index, spec)
    wanted = list(filter(candidates.applies, requested))
    of_tensorflow = [pin.spec for pin in spec.conda.pins] if spec.conda else []
    installed = _installed(_interpreter(solve, spec.python, spec.platform, of_tensorflow), spec) if spec.conda else {}
    provider = _Provider(candidates, tensorflow.distribution, installed)
    backtracking = _Backtracking()
    subject = f"Python {spec.python} with {tensorflow.distribution} {tensorflow.version} cannot have its requirements"
    try:
        chosen = Resolver(provider, backtracking).resolve(provider.of_wheels(wanted), _MAX_ROUNDS).mapping.values()
    except ResolutionImpossible as error:
        raise InvalidInputError(f"{subject}. {_explain(candidates, error.causes)}") from error
    except ResolutionTooDeep as error:
        causes = _explain(candidates, backtracking.causes)
        advice = "Narrow the versions of the requirements."
        raise InvalidInputError(f"{subject}: too many versions had to be tried. {causes} {advice}") from error

    listed = {candidate.file.wheel for candidate in chosen}
    wheels = [tensorflow if one.filename == tensorflow.filename else index.identify(one) for one in listed]
    for candidate in chosen:
        wanted += candidates.requirements(candidate.file, candidate.extras)
    from_conda = provider.conda_specs(wanted)
    emulation = None
    if spec.platform is not native:
        emulation = Emulation(platform=spec.platform, native_interpreter=_interpreter(solve, spec.python, native, []))
        # A sandbox has only its own processor's C++ library.
        from_conda.append("libstdcxx-ng")
    return Environment(
        python=spec.python,
        interpreter=_interpreter(solve, spec.python, spec.platform, [*from_conda, *of_tensorflow]),
        wheels=tuple(sorted(wheels, key=lambda wheel: wheel.filename)),
        emulation=emulation,
    )


def _parse(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise InvalidInputError(f"{text!r} is not a requirement, such as 'pytest>=7'.") from error
    if requirement.url and not is_tensorflow(requirement.name):
        raise InvalidInputError(
            f"The requirement {requirement.name} names a URL. The farm installs only wheels from its package index."
        )
    return requirement


def _interpreter(solve: Solve, python: str, platform: Platform, more: Sequence[str]) -> PackageSet:
    pinned = None if more else pinned_sets("command").get(f"python-{python}")
    chosen = pinned or solve([f"python {python}.* *_cp*", *more], platform)
    return PackageSet(name="python", packages=chosen.packages)


def _installed(packages: PackageSet, spec: EnvironmentSpec) -> dict[str, str]:
    """Return the versions of what pip would find installed among the packages of conda's TensorFlow, by name."""
    for_python = (pin for pin in packages.pins if re.search(r"(^|_)py(\d|h|_)", pin.build))
    versions = {str(canonicalize_name(pin.name.removeprefix("python-"))): pin.version for pin in for_python}
    versions[spec.tensorflow.distribution] = spec.tensorflow.version
    # The newest build tools would break old projects.
    return {name: version for name, version in versions.items() if name not in BUILD_TOOLS}


@dataclass(frozen=True)
class _Candidate:
    """One version of a distribution, with the extras that are wanted of it."""

    file: PublishedWheel
    extras: frozenset[str]

    @property
    def name(self) -> str:
        return canonicalize_name(self.file.wheel.distribution)


_Key = tuple[str, frozenset[str]]
_Cause = RequirementInformation[Requirement, _Candidate]


class _Provider(AbstractProvider[Requirement, _Candidate, _Key]):
    """Answers resolvelib's questions. The environment's TensorFlow meets a requirement on any TensorFlow."""

    def __init__(self, candidates: Candidates, tensorflow: str, installed: Mapping[str, str]) -> None:
        self._installed = installed
        self._candidates = candidates
        self._tensorflow = tensorflow

    def identify(self, requirement_or_candidate: Requirement | _Candidate) -> _Key:
        name = canonicalize_name(requirement_or_candidate.name)
        return self._tensorflow if is_tensorflow(name) else name, frozenset(requirement_or_candidate.extras)

    def get_preference(self, identifier: _Key, *others: object, **named: object) -> tuple[bool, str, bool]:
        name, extras = identifier
        # A candidate with extras pins the one without them, so it goes first.
        return name != self._tensorflow, name, not extras

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[Requirement]],
        incompatibilities: Mapping[_Key, Iterator[_Candidate]],
    ) -> Callable[[], Iterator[_Candidate]]:
        name, extras = identifier
        specifier = SpecifierSet(",".join(str(requirement.specifier) for requirement in requirements[identifier]))
        refused = set(incompatibilities[identifier])
        files = self._candidates.matching
        return lambda: (one for file in files(name, specifier) if (one := _Candidate(file, extras)) not in refused)

    def is_satisfied_by(self, requirement: Requirement, candidate: _Candidate) -> bool:
        version = candidate.file.wheel.version
        return is_tensorflow(candidate.name) or requirement.specifier.contains(version, prereleases=True)

    def get_dependencies(self, candidate: _Candidate) -> list[Requirement]:
        itself = [Requirement(f"{candidate.name}=={candidate.file.wheel.version}")] if candidate.extras else []
        required = self.of_wheels(self._candidates.requirements(candidate.file, candidate.extras))
        return [*itself, *(one for one in required if not self._lacks_wheels(one, _OPTIONAL))]

    def of_wheels(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        """Return the requirements that a wheel must meet."""
        return [one for one in requirements if not (self._is_installed(one) or self._is_from_conda_forge(one))]

    def conda_specs(self, requirements: Iterable[Requirement]) -> list[str]:
        """Return the specs of those requirements that only conda-forge has built."""
        lacking = filter(self._is_from_conda_forge, requirements)
        return sorted({f"{self.identify(one)[0]} {one.specifier}" for one in lacking})

    def _is_installed(self, requirement: Requirement) -> bool:
        """Return whether a conda package meets it. If not, a wheel hides that package, as pip would replace it."""
        name, extras = self.identify(requirement)
        if name not in self._installed:
            return False
        is_in_range = requirement.specifier.contains(self._installed[name], prereleases=True)
        return name == self._tensorflow or (is_in_range and not extras)

    def _is_from_conda_forge(self, requirement: Requirement) -> bool:
        return not self._is_installed(requirement) and self._lacks_wheels(requirement, _ALSO_ON_CONDA_FORGE)

    def _lacks_wheels(self, requirement: Requirement, among: Sequence[str]) -> bool:
        name = canonicalize_name(requirement.name)
        return name in among and not any(self._candidates.matching(name, requirement.specifier))


class _Backtracking(BaseReporter[Requirement, _Candidate, _Key]):
    """Stops a search that goes on for too long. Its time counts from the first conflict, as an index may be slow."""

    def __init__(self) -> None:
        self.causes: Sequence[_Cause] = []
        """The first conflict, which is that of the preferred versions."""
        self._deadline: float | None = None

    def rejecting_candidate(self, criterion: Criterion[Requirement, _Candidate], candidate: _Candidate) -> None:
        if self._deadline is None:
            self.causes = list(criterion.information)
            self._deadline = time.monotonic() + _MAX_BACKTRACKING_SECONDS
        elif time.monotonic() > self._deadline:
            raise ResolutionTooDeep(_MAX_ROUNDS)


def _explain(candidates: Candidates, causes: Iterable[_Cause]) -> str:
    """Say why the first distribution among the causes has no version that will do."""
    causes = list(causes)
    if not causes:
        return ""
    name = canonicalize_name(causes[0].requirement.name)
    # Every version of one dependant may have been tried. The first is the preferred one.
    by_dependant: dict[str | None, _Cause] = {}
    for cause in causes:
        if canonicalize_name(cause.requirement.name) == name:
            by_dependant.setdefault(cause.parent.name if cause.parent else str(cause.requirement), cause)
    for cause in by_dependant.values():
        if reason := candidates.why_none(name, cause.requirement.specifier):
            return f"{_who_requires(cause)}, but {reason}."
    bounded = [cause for cause in by_dependant.values() if cause.requirement.specifier] or causes
    return f"There is a conflict over {name}: {'; '.join(map(_who_requires, bounded[:_MAX_QUOTED]))}."


def _who_requires(cause: _Cause) -> str:
    requirement, parent = cause
    dependant = f"{parent.name} {parent.file.wheel.version}" if parent else "The project"
    return f"{dependant} requires {requirement.name}{requirement.specifier}"

"""Where a wheel may be installed: its platform tags, and the Pythons and TensorFlow releases that it accepts."""

from collections.abc import Iterable, Sequence

from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.report import Requirements
from tffarm.model.wheels.job import Variant
from tffarm.platforms import MACOS, Platform
from tffarm.results import Target

_OLDEST_PYTHON = 6
"""The oldest minor version of Python 3 that the wheel's loader runs on."""

# A manylinux tag names only a glibc, and promises the libstdc++ that every distribution with that glibc has.
_MANYLINUX = (
    Requirements(glibc="2.17", glibcxx="3.4.19", cxxabi="1.3.7"),
    Requirements(glibc="2.24", glibcxx="3.4.22", cxxabi="1.3.10"),
    Requirements(glibc="2.27", glibcxx="3.4.24", cxxabi="1.3.11"),
    Requirements(glibc="2.31", glibcxx="3.4.28", cxxabi="1.3.12"),
    Requirements(glibc="2.34", glibcxx="3.4.29", cxxabi="1.3.13"),
    Requirements(glibc="2.35", glibcxx="3.4.30", cxxabi="1.3.13"),
    Requirements(glibc="2.39", glibcxx="3.4.33", cxxabi="1.3.15"),
)


def platform_tags(platform: Platform, needs: Sequence[Requirements]) -> list[str]:
    """Return the wheel's platform tags: those of the oldest system that meets all of these requirements."""
    if platform.system is MACOS:
        macos = _newest([platform.traits.oldest_macos, *(need.macos for need in needs)])
        major, minor = macos.major, macos.minor
        if major != 10 and minor:
            # From macOS 11 on, installers know only tags whose minor version is 0, so round up.
            major, minor = major + 1, 0
        return [f"macosx_{major}_{minor}_{platform.traits.machine}"]
    glibcxx, cxxabi = _newest(need.glibcxx for need in needs), _newest(need.cxxabi for need in needs)
    sufficient = (row for row in _MANYLINUX if _newest([row.glibcxx]) >= glibcxx and _newest([row.cxxabi]) >= cxxabi)
    oldest = next(sufficient, None)
    if not oldest:
        raise InvalidInputError(f"No manylinux tag allows a library that needs GLIBCXX_{glibcxx} and CXXABI_{cxxabi}.")
    glibc = _newest(need.glibc for need in (oldest, *needs))
    tag = f"manylinux_{glibc.major}_{glibc.minor}_{platform.traits.machine}"
    if glibc == Version("2.17"):
        # pip before 20.3, which old Pythons come with, knows this tag only by its legacy alias.
        return [f"manylinux2014_{platform.traits.machine}", tag]
    return [tag]


def abi_tag(python: str) -> str:
    """Return the ABI tag of a CPython's extension modules, such as cp37m or cp311."""
    return f"cp{python.replace('.', '')}{'m' if Version(python) < Version('3.8') else ''}"


def required_distribution(targets: Iterable[Target]) -> str:
    """Name the distribution of TensorFlow that a wheel requires by default.

    CPU ops are built against tensorflow-cpu, but requiring that would install it over a user's `tensorflow`.
    """
    names = {target.distribution for target in targets}
    nightlies = {name for name in names if name.startswith("tf-nightly")}
    if nightlies and nightlies != names:
        raise InvalidInputError("A wheel requires one distribution, so it is either for releases or for nightlies.")
    if len(nightlies) > 1:
        return "tf-nightly"
    names.discard("tensorflow-cpu")
    return names.pop() if len(names) == 1 else "tensorflow"


def with_local_version(version: Version, target: Target, distribution: str) -> Version:
    """Return a package's version for one target, such as 1.2+tf2.19.1.cu124. pip prefers CUDA's, which sorts last."""
    parts = [version.local, f"tf{target.tensorflow.replace('+', '.')}", target.upload and f"upload{target.upload[:8]}"]
    if target.conda_build:
        parts.append(f"conda{target.conda_build.rpartition('_')[2]}")
    if target.cuda:
        parts.append(f"cu{target.cuda.replace('.', '')}")
    elif distribution == "tensorflow-cpu":
        parts.append("cpu")
    return Version(f"{version.public}+{'.'.join(filter(None, parts))}")


def specifier(included: Iterable[Version], released: Iterable[Version]) -> str:
    """Return a version specifier that accepts the `included` versions and no other release.

    A specifier cannot express "or", so it is a range with exclusions.
    """
    versions = sorted(set(included))
    oldest, newest = versions[0], versions[-1]
    if oldest == newest:
        return f"=={oldest}"
    series = {version.release[:2] for version in versions}
    excluded = (
        f"!={version}" if version.release[:2] in series else f"!={version.major}.{version.minor}.*"
        for version in sorted(released)
        if oldest < version < newest and version not in versions and not version.is_prerelease
    )
    return ",".join([f">={oldest}", f"<={newest}", *dict.fromkeys(excluded)])


def python_specifier(variants: Sequence[Variant]) -> str:
    """Return `Requires-Python`: the Pythons that the loader runs on and that some variant is compatible with."""
    if not all(variant.pythons for variant in variants):
        return f">=3.{_OLDEST_PYTHON}"
    minors = {Version(python).minor for variant in variants for python in variant.pythons or ()}
    excluded = [f"!=3.{minor}.*" for minor in range(_OLDEST_PYTHON, max(minors)) if minor not in minors]
    return ",".join([f">=3.{_OLDEST_PYTHON}", f"<3.{max(minors) + 1}", *excluded])


def exclusions(variants: Sequence[Variant]) -> list[str]:
    """Return a specifier for each release that suits only some Pythons, with a marker to exclude it on the others."""
    pythons = {variant.tensorflow: variant.pythons for variant in variants}
    return [
        f"!={release}; " + " and ".join(f'python_version != "{python}"' for python in compatible)
        for release, compatible in pythons.items()
        if compatible and len(pythons) > 1
    ]


def _newest(versions: Iterable[str | None]) -> Version:
    return max((Version(version) for version in versions if version), default=Version("0"))

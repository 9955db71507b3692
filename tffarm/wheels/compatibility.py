"""Where a wheel may be installed: its platform tags, and the TensorFlow releases that it accepts."""

from collections.abc import Iterable, Sequence

from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.report import Requirements
from tffarm.targets.platforms import Platform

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
    """For the oldest system on which all of these libraries load."""
    if platform.is_macos:
        macos = _newest(["11" if platform is Platform.MACOS_ARM64 else "10.9", *(need.macos for need in needs)])
        # From macOS 11 on, installers know only tags whose minor version is 0.
        number = f"10_{macos.minor}" if macos.major == 10 else f"{macos.major + bool(macos.minor)}_0"
        return [f"macosx_{number}_{platform.machine}"]
    glibcxx, cxxabi = _newest(need.glibcxx for need in needs), _newest(need.cxxabi for need in needs)
    fitting = (row for row in _MANYLINUX if _newest([row.glibcxx]) >= glibcxx and _newest([row.cxxabi]) >= cxxabi)
    if not (floor := next(fitting, None)):
        raise InvalidInputError(f"No manylinux tag allows a library that needs GLIBCXX_{glibcxx} and CXXABI_{cxxabi}.")
    glibc = _newest(need.glibc for need in (floor, *needs))
    # pip before 20.3, which old Pythons come with, knows this tag only by its first name.
    first_name = [f"manylinux2014_{platform.machine}"] * (glibc == Version("2.17"))
    return [*first_name, f"manylinux_{glibc.major}_{glibc.minor}_{platform.machine}"]


def specifier(held: Iterable[Version], released: Iterable[Version]) -> str:
    """Accepts the versions held and no other release. A specifier cannot say "or", so it is a range with holes."""
    versions = sorted(set(held))
    oldest, newest = versions[0], versions[-1]
    if oldest == newest:
        return f"=={oldest}"
    series = {version.release[:2] for version in versions}
    holes = (
        f"!={version}" if version.release[:2] in series else f"!={version.major}.{version.minor}.*"
        for version in sorted(released)
        if oldest < version < newest and version not in versions and not version.is_prerelease
    )
    return ",".join([f">={oldest}", f"<={newest}", *dict.fromkeys(holes)])


def _newest(versions: Iterable[str | None]) -> Version:
    return max((Version(version) for version in versions if version), default=Version("0"))

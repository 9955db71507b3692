"""Choosing the Bazel for the version that a workspace asks for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.report import Finding
from tffarm.targets.packages import PackageSet, pinned_sets

DEFAULT = "6.5.0"
"""The last Bazel that has `@bazel_tools//platforms`."""
DEFAULT_FOR_MODULES = "7.7.1"
"""The last Bazel that has the C++, Python and shell rules built in."""
LIBRARIES = "bazel/libraries"

_NUMBERS = re.compile(r"(?:[\w-]+/)?(\d{1,3})(?:\.(\d{1,3})(?:\.(\d{1,3}))?)?(?:\.[x*]|rc\d+|-[\w.]+)?")
_NEWEST = re.compile(r"latest(-\d+)?|last_green|last_rc|rolling")


@dataclass(frozen=True)
class BazelChoice:
    version: str
    solved: list[PackageSet] = field(default_factory=list)
    """Its packages, if no lock file has them."""
    notes: list[Finding] = field(default_factory=list)

    @property
    def pins(self) -> list[str]:
        """The names of the pinned sets that it runs with."""
        return [*([] if self.solved else [f"bazel/{self.version}"]), "bazel/programs", LIBRARIES]


def bazel_versions() -> list[Version]:
    return sorted(Version(name) for name in pinned_sets("bazel") if name[0].isdigit())


def choose_bazel(
    wanted: str, solve: Callable[[Sequence[str]], PackageSet | None], *, needs_workspace: bool = False
) -> BazelChoice:
    """Return the newest matching version, or else the nearest (in the same major version if possible) with a note.

    `solve` asks the channel, and only for a version between two pinned ones of its series: those are known to work.
    A workspace that `needs_workspace` declares its dependencies only in WORKSPACE, which Bazel 9 cannot read. It gets
    Bazel 8, which does not by default, only by naming that.
    """
    versions = bazel_versions()
    match = _NUMBERS.fullmatch(wanted)
    is_too_new = needs_workspace and not (match and int(match[1]) <= 8)
    if is_too_new:
        versions = [version for version in versions if version.major < 8]
    if _NEWEST.fullmatch(wanted):
        return BazelChoice(str(versions[-1]))
    if not match:
        raise InvalidInputError(f"The workspace asks for {wanted[:80]!r}, which is not a Bazel version like {DEFAULT}.")
    numbers = tuple(int(number) for number in match.groups() if number)
    matching = [version for version in versions if version.release[: len(numbers)] == numbers]
    if matching:
        return BazelChoice(str(matching[-1]))
    major = min((version.major for version in versions), key=lambda major: abs(major - numbers[0]))
    series = [version for version in versions if version.major == major]
    # Within a major version, a newer Bazel builds the workspaces of an older one, but not the other way round.
    nearest = next((version for version in series if version.release > numbers), series[-1])
    if series[0].release < numbers < series[-1].release:
        java = next(pin for pin in pinned_sets("bazel")[str(nearest)].pins if pin.name == "openjdk")
        if packages := solve([f"bazel {'.'.join(map(str, numbers))}.*", f"openjdk {java.version.split('.')[0]}.*"]):
            version = next(pin.version for pin in packages.pins if pin.name == "bazel")
            return BazelChoice(version, solved=[PackageSet(name=f"bazel/{version}", packages=packages.packages)])
    reason = "reads no WORKSPACE, and no MODULE.bazel declares anything" if is_too_new else "cannot be installed here"
    note = Finding(
        code="bazel-version-mismatch",
        severity="note",
        message=f"Bazel {wanted} {reason}, so this build uses the nearest, {nearest}.",
        fix=f"Nothing, if it builds. The farm has Bazel {', '.join(map(str, bazel_versions()))}.",
    )
    return BazelChoice(str(nearest), notes=[note])

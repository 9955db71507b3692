"""The planner of the kind `wheel`: Python wheels of finished builds, one for each platform."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.version import Version

from tffarm.errors import GoneError, InvalidInputError
from tffarm.farm.planning.catalog import Catalog, ReleaseIndex
from tffarm.model.plan import Plan, StoredResult, toolchain_digests
from tffarm.model.wheel_request import WheelOptions, WheelRequest
from tffarm.model.wheels.compatibility import platform_tags, specifier
from tffarm.model.wheels.job import PackedWheel, Variant, VersionTakenError, WheelContents, WheelJob
from tffarm.model.wheels.libraries import op_libraries, variant_of
from tffarm.platforms import Platform
from tffarm.results import State, Target
from tffarm.targets.origins import SOURCE_DISTRIBUTION

JOB = WheelJob

_FIRST_VERSION = "0.0.1"


@dataclass(frozen=True)
class _Part:
    """One of the builds that a wheel is made of."""

    target: Target
    variant: Variant
    result: StoredResult


def plan_wheels(catalog: Catalog, request: WheelRequest) -> list[Plan]:
    """Plan a wheel for each platform among the request's builds. All get the same name and version."""
    parts = sorted((_part(catalog, build_id) for build_id in dict.fromkeys(request.builds)), key=_oldest_first)
    name = request.name or _default_name(parts)
    groups = {platform: [part for part in parts if part.target.platform == platform] for platform in Platform}
    groups = {platform: group for platform, group in groups.items() if group}
    distributions = {platform: request.distribution or _usual_distribution(group) for platform, group in groups.items()}
    contents = {
        platform: WheelContents.of(distributions[platform], [part.variant for part in group])
        for platform, group in groups.items()
    }
    version = _choose_version(request.version, contents, catalog.wheels(name))
    return [
        _plan(name, version, distributions[platform], group, catalog.releases) for platform, group in groups.items()
    ]


def _part(catalog: Catalog, build_id: str) -> _Part:
    build = catalog.build(build_id)
    if build.state != State.SUCCEEDED:
        raise InvalidInputError(
            f"A wheel is made of builds that succeeded, and {build_id} has the state {build.state}."
        )
    if build.evicted_at:
        raise GoneError(f"The artifacts of build {build_id} were evicted. Submit the same request to build it again.")
    if build.target.distribution == SOURCE_DISTRIBUTION:
        raise InvalidInputError(f"Build {build_id} is for a TensorFlow built from source, which pip cannot install.")
    if not op_libraries(build):
        raise InvalidInputError(f"Build {build_id}, of kind {build.kind}, has no op library to put in a wheel.")
    return _Part(build.target, variant_of(build), catalog.result(build_id))


def _oldest_first(part: _Part) -> tuple[Version, Version]:
    return Version(part.variant.tensorflow), Version(part.variant.cuda or "0")


def _default_name(parts: Sequence[_Part]) -> str:
    library = parts[0].variant.load[0]
    try:
        return str(WheelOptions.parse({"name": PurePosixPath(library).stem.strip("_")}).name)
    except InvalidInputError as error:
        raise InvalidInputError(
            f"A wheel cannot be named after {library}. Give it a `name`: on the command line, --wheel-name."
        ) from error


def _plan(name: str, version: str, distribution: str, parts: Sequence[_Part], releases: ReleaseIndex) -> Plan:
    folders = [part.variant.folder for part in parts]
    repeated = [folder for folder in folders if folders.count(folder) > 1]
    if repeated:
        raise InvalidInputError(f"Two of the builds are for {repeated[0]}, and a wheel could not choose between them.")
    target = parts[-1].target
    needs = [artifact.link_check.requires for part in parts for artifact in part.result.artifacts]
    held = [Version(part.variant.tensorflow) for part in parts]
    job = WheelJob(
        name=name,
        version=version,
        platform_tags=platform_tags(target.platform, needs),
        distribution=distribution,
        specifier=specifier(held, releases.versions(target.platform, yanked=True)),
        variants=[part.variant for part in parts],
        results=[part.result for part in parts],
    )
    return Plan(target=target, toolchain=toolchain_digests(target.platform, None), job=job)


def _usual_distribution(parts: Sequence[_Part]) -> str:
    """Name the distribution of TensorFlow that a wheel requires by default.

    CPU ops are built against tensorflow-cpu, but requiring that would install it over a user's `tensorflow`.
    """
    names = {part.target.distribution for part in parts} - {"tensorflow-cpu"}
    return names.pop() if len(names) == 1 else "tensorflow"


def _choose_version(
    wanted: str | None, contents: Mapping[Platform, WheelContents], earlier: Sequence[PackedWheel]
) -> str:
    """Return the version wanted; or else the newest, if it has these contents; or else the next.

    A version stands for the same libraries for ever.
    """
    if not earlier:
        return wanted or _FIRST_VERSION
    version = Version(wanted) if wanted else max(Version(wheel.job.version) for wheel in earlier)
    rivals = [wheel for wheel in earlier if Version(wheel.job.version) == version and wheel.platform in contents]
    if all(wheel.job.contents == contents[wheel.platform] for wheel in rivals):
        return str(version)
    if wanted:
        raise VersionTakenError(earlier[0].job.name, wanted)
    *leading, last = version.release
    return str(Version(f"{version.epoch}!{'.'.join(map(str, [*leading, last + 1]))}"))

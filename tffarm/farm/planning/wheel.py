"""From finished builds to the plans of their wheels, one for each platform."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from tffarm.errors import GoneError, InvalidInputError
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import BuildRow
from tffarm.farm.db.records import get_build
from tffarm.farm.db.wheel_index import PackedWheel, VersionTakenError, wheels_of
from tffarm.model.plan import SOURCE_DISTRIBUTION, Plan, toolchain_digests
from tffarm.model.wheels.compatibility import platform_tags, specifier
from tffarm.model.wheels.job import Variant, WheelJob
from tffarm.model.wheels.libraries import op_libraries, variant_of
from tffarm.model.wheels.request import WheelOptions, WheelRequest
from tffarm.platforms import Platform
from tffarm.results import Build, State
from tffarm.targets.releases import Releases
from tffarm.targets.wheel import Wheel

_FIRST_VERSION = "0.0.1"


@dataclass(frozen=True)
class _Part:
    build: Build
    variant: Variant
    release: Wheel


def plan_wheels(database: Database, releases: Releases, request: WheelRequest) -> list[Plan]:
    parts = sorted((_part(database, build_id) for build_id in dict.fromkeys(request.builds)), key=_oldest_first)
    name = request.name or _default_name(parts)
    plans = {
        platform: _plan(name, request.distribution, own, releases)
        for platform in Platform
        if (own := [part for part in parts if part.build.target.platform == platform])
    }
    jobs = {platform: plan.job for platform, plan in plans.items() if isinstance(plan.job, WheelJob)}
    version = _choose_version(request.version, jobs, wheels_of(database, name))
    return [
        plans[platform].model_copy(update={"job": job.model_copy(update={"version": version})})
        for platform, job in jobs.items()
    ]


def _part(database: Database, build_id: str) -> _Part:
    build = get_build(database, build_id)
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
    variant = variant_of(build)
    with database() as session:
        return _Part(build, variant, Wheel.model_validate(session.get_one(BuildRow, build_id).plan["wheel"]))


def _oldest_first(part: _Part) -> tuple[Version, Version]:
    return Version(part.variant.tensorflow), Version(part.variant.cuda or "0")


def _default_name(parts: Sequence[_Part]) -> str:
    library = parts[0].variant.load[0]
    try:
        return str(WheelOptions.parse({"name": library.rpartition(".")[0].strip("_")}).name)
    except InvalidInputError as error:
        raise InvalidInputError(
            f"A wheel cannot be named after {library}. Give it a `name`: on the command line, --wheel-name."
        ) from error


def _plan(name: str, distribution: str | None, parts: Sequence[_Part], releases: Releases) -> Plan:
    folders = [part.variant.folder for part in parts]
    if repeated := next((folder for folder in folders if folders.count(folder) > 1), None):
        raise InvalidInputError(f"Two of the builds are for {repeated}, and a wheel could not choose between them.")
    newest = parts[-1]
    platform = newest.build.target.platform
    reports = [
        artifact.link_check.model_copy(update={"path": f"{part.variant.folder}/{artifact.name}"})
        for part in reversed(parts)
        for artifact in part.build.artifacts
    ]
    job = WheelJob(
        name=name,
        version=_FIRST_VERSION,
        platform_tags=platform_tags(platform, [report.requires for report in reports]),
        distribution=distribution or _usual_distribution(parts),
        specifier=specifier(
            (Version(part.variant.tensorflow) for part in parts), releases.versions(platform, yanked=True)
        ),
        variants=[part.variant for part in parts],
        link_check=max(reports, key=lambda report: report.verdict != "pass"),
    )
    return Plan(
        target=newest.build.target,
        wheel=newest.release,
        sources=None,
        cuda=None,
        toolchain=toolchain_digests(platform, None),
        job=job,
    )


def _usual_distribution(parts: Sequence[_Part]) -> str:
    """CPU ops are built against tensorflow-cpu, but requiring that would install it over a user's `tensorflow`."""
    names = {part.build.target.distribution for part in parts} - {"tensorflow-cpu"}
    return names.pop() if len(names) == 1 else "tensorflow"


def _choose_version(wanted: str | None, jobs: dict[Platform, WheelJob], earlier: Sequence[PackedWheel]) -> str:
    """A version stands for the same libraries for ever. Without one, the newest is reused if it can be, or raised."""
    if not earlier:
        return wanted or _FIRST_VERSION
    version = Version(wanted) if wanted else max(Version(wheel.job.version) for wheel in earlier)
    alike = [
        job.has_contents_of(wheel.job)
        for wheel in earlier
        if Version(wheel.job.version) == version and (job := jobs.get(Platform(wheel.platform)))
    ]
    if all(alike):
        return str(version)
    if wanted:
        raise VersionTakenError(earlier[0].job.name, wanted)
    *leading, last = version.release
    return str(Version(f"{version.epoch}!{'.'.join(map(str, [*leading, last + 1]))}"))

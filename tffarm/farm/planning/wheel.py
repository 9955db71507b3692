"""The planner of the kind `wheel`: the wheels of finished builds, as the index serves them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from tffarm.errors import GoneError, InvalidInputError
from tffarm.farm.planning.catalog import Catalog, ReleaseIndex
from tffarm.model.plan import Plan, StoredResult, toolchain_digests
from tffarm.model.wheel_request import WheelRequest
from tffarm.model.wheels.compatibility import platform_tags, required_distribution, specifier
from tffarm.model.wheels.job import (
    FIRST_VERSION,
    OwnWheel,
    PackedWheel,
    Variant,
    VersionTakenError,
    WheelContents,
    WheelJob,
)
from tffarm.model.wheels.libraries import default_name, op_libraries, variant_of
from tffarm.platforms import Platform
from tffarm.results import SOURCE_DISTRIBUTION, Build, State, Target

JOB = WheelJob


@dataclass(frozen=True)
class _Part:
    """One of the builds that a wheel is made of."""

    target: Target
    variant: Variant
    result: StoredResult


def plan_wheels(catalog: Catalog, request: WheelRequest) -> list[Plan]:
    """Plan the publication of each project's own wheel among the builds, and the loader wheels of the others."""
    builds = [_usable_build(catalog, build_id) for build_id in dict.fromkeys(request.builds)]
    packages = [build for build in builds if build.kind == "package"]
    if not packages:
        return _plan_loaders(catalog, request, [_part(catalog, build) for build in builds])
    if len(packages) < len(builds) or request.name or request.version or request.distribution:
        raise InvalidInputError(
            f"Build {packages[0].id} has made a project's own wheel, which is published as it is. "
            "Name only such builds, and no `name`, `version` or `distribution`."
        )
    plans = [_plan_own(catalog, build) for build in packages]
    releases = Counter((plan.target.platform, plan.job.release) for plan in plans if isinstance(plan.job, WheelJob))
    if len(releases) < len({build.artifacts[0].sha256 for build in packages}):
        (platform, release), _ = releases.most_common(1)[0]
        raise InvalidInputError(f"Two of the builds have made {release.rpartition(' ')[0]} for {platform}.")
    return plans


def _plan_own(catalog: Catalog, build: Build) -> Plan:
    """Plan to publish a project's wheel. If its file name is taken by other contents, it gets the next build number."""
    (artifact,), target = build.artifacts, build.target
    module, version, python_tag, abi_tag, platforms = artifact.name.removesuffix(".whl").split("-")
    name, own = canonicalize_name(module), OwnWheel(sha256=artifact.sha256, tags=f"{python_tag}-{abi_tag}", number=0)
    rivals = [
        wheel.job.own
        for wheel in catalog.wheels(name)
        if wheel.job.own
        and (Version(wheel.job.version), wheel.job.own.tags, wheel.platform)
        == (Version(version), own.tags, target.platform)
    ]
    if rivals:
        newest = max(rivals, key=lambda rival: rival.number)
        own = newest if newest.sha256 == own.sha256 else own.model_copy(update={"number": newest.number + 1})
    job = WheelJob(
        name=name,
        version=version,
        platform_tags=platforms.split("."),
        distribution="",
        specifier="",
        variants=[],
        results=[catalog.result(build.id)],
        own=own,
    )
    return Plan(target=target, toolchain=toolchain_digests(target.platform, None), job=job)


def _plan_loaders(catalog: Catalog, request: WheelRequest, parts: Sequence[_Part]) -> list[Plan]:
    """Plan a loader wheel for each platform. All get the same name and version."""
    parts = sorted(parts, key=_oldest_first)
    name = request.name or default_name(parts[0].variant)
    groups = {platform: [part for part in parts if part.target.platform == platform] for platform in Platform}
    groups = {platform: group for platform, group in groups.items() if group}
    distributions = {
        platform: request.distribution or required_distribution(part.target for part in group)
        for platform, group in groups.items()
    }
    contents = {
        platform: WheelContents.of(distributions[platform], [part.variant for part in group])
        for platform, group in groups.items()
    }
    version = _choose_version(request.version, contents, catalog.wheels(name))
    return [
        _plan(name, version, distributions[platform], group, catalog.releases) for platform, group in groups.items()
    ]


def _usable_build(catalog: Catalog, build_id: str) -> Build:
    build = catalog.build(build_id)
    if build.state != State.SUCCEEDED:
        raise InvalidInputError(
            f"A wheel is made of builds that succeeded, and {build_id} has the state {build.state}."
        )
    if build.evicted_at:
        raise GoneError(f"The artifacts of build {build_id} were evicted. Submit the same request to build it again.")
    if build.target.distribution == SOURCE_DISTRIBUTION:
        raise InvalidInputError(f"Build {build_id} is for a TensorFlow built from source, which pip cannot install.")
    if not build.target.is_on_pypi:
        whose = "an uploaded" if build.target.upload else "conda-forge's"
        raise InvalidInputError(
            f"Build {build_id} is for {whose} TensorFlow, so the index cannot serve it: pip would install it "
            "beside an official release. A project's own wheel can be downloaded from its build."
        )
    return build


def _part(catalog: Catalog, build: Build) -> _Part:
    if not op_libraries(build):
        raise InvalidInputError(f"Build {build.id}, of kind {build.kind}, has no op library to put in a wheel.")
    return _Part(build.target, variant_of(build.target, build.artifacts), catalog.result(build.id))


def _oldest_first(part: _Part) -> tuple[Version, Version]:
    return Version(part.variant.tensorflow), Version(part.variant.cuda or "0")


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


def _choose_version(
    wanted: str | None, contents: Mapping[Platform, WheelContents], earlier: Sequence[PackedWheel]
) -> str:
    """Return the version wanted; or else the newest, if it has these contents; or else the next.

    A version stands for the same libraries for ever.
    """
    if not earlier:
        return wanted or FIRST_VERSION
    version = Version(wanted) if wanted else max(Version(wheel.job.version) for wheel in earlier)
    rivals = [wheel for wheel in earlier if Version(wheel.job.version) == version and wheel.platform in contents]
    if all(wheel.job.contents == contents[wheel.platform] for wheel in rivals):
        return str(version)
    if wanted:
        raise VersionTakenError(earlier[0].job.name, wanted)
    *leading, last = version.release
    return str(Version(f"{version.epoch}!{'.'.join(map(str, [*leading, last + 1]))}"))

"""Finding a TensorFlow that lies in the farm's own store."""

from packaging.version import InvalidVersion, Version

from tffarm.errors import InvalidInputError, NotFoundError
from tffarm.farm.planning.catalog import Catalog
from tffarm.linkcheck.tables.libraries import FRAMEWORK
from tffarm.model.names import artifact_name
from tffarm.model.request import BuildRequest
from tffarm.platforms import Platform
from tffarm.results import SOURCE_DISTRIBUTION, State
from tffarm.targets.built_wheels import python_of
from tffarm.targets.origins import Origin, Release, ReleaseCuda


def built_release(catalog: Catalog, request: BuildRequest, platform: Platform, build_id: str) -> Release:
    """Return the TensorFlow that `against_build` names, or refuse a build that the request cannot use."""
    try:
        build = catalog.build(build_id)
    except NotFoundError as error:
        raise InvalidInputError(f"`against_build`: {error}") from error
    target, start = build.target, f"`against_build` names build {build.id}"
    if build.kind != "from-source":
        raise InvalidInputError(f"{start}, which is not a build of TensorFlow from source.")
    if build.state != State.SUCCEEDED:
        raise InvalidInputError(f"{start}, whose state is {build.state}. It must have succeeded.")
    if build.evicted_at:
        raise InvalidInputError(f"{start}, whose files have been evicted. Build it again, and name the new build.")
    wheel = next((one for one in build.artifacts if one.name.endswith(".whl")), None)
    archive = wheel or next((a for a in build.artifacts if a.name == artifact_name("archive", target.platform)), None)
    if archive is None:
        raise InvalidInputError(f'{start}, which made no headers. Its `outputs` must include "wheel" or "archive".')
    if not any(library.name.startswith(FRAMEWORK) for library in archive.link_check.dependencies):
        raise InvalidInputError(f"{start}, which is monolithic: it has no framework library for an op to link.")
    if request.python and request.python != (wheel and python_of(wheel.name)):
        made = f"a wheel for Python {python_of(wheel.name)}" if wheel else "no wheel"
        raise InvalidInputError(f"{start}, which made {made}. Leave out `python`.")
    is_same_version = f"{target.tensorflow}.".startswith(f"{request.tensorflow.removeprefix('v')}.")
    if not is_same_version or platform != target.platform or request.distribution:
        raise InvalidInputError(f"{start}, which is for {target}. Ask for that version and platform, and no other.")
    if request.cuda and not target.cuda:
        raise InvalidInputError(f"{start}, which was built without CUDA. Leave out `cuda`.")
    name, sha256 = wheel.name if wheel else None, archive.sha256
    return Release(
        origin=Origin(distribution=SOURCE_DISTRIBUTION, version=target.tensorflow, filename=name, sha256=sha256),
        cuda=ReleaseCuda(version=target.cuda, architectures=target.gpu_architectures) if target.cuda else None,
        has_standalone_runtime=True,
    )


def with_target_of_upload(catalog: Catalog, request: BuildRequest, upload_id: str) -> BuildRequest:
    """Return the request with the version and platform of the upload that it names, or refuse one that disagrees."""
    try:
        facts = catalog.upload(upload_id).facts
    except NotFoundError as error:
        raise InvalidInputError(f"`against_upload`: {error}") from error
    has_platform = "platform" in request.model_fields_set
    disagreements = {
        "tensorflow": request.tensorflow and not _is_version_of(request.tensorflow, Version(facts.version)),
        "platform": has_platform and Platform.parse(request.platform) != facts.platform,
        "python": request.python and facts.python and request.python != facts.python,
        "cuda": request.cuda and not facts.cuda,
        "distribution": request.distribution,
        "against_build": request.against_build,
    }
    for field, disagrees in disagreements.items():
        if disagrees:
            raise InvalidInputError(f"`against_upload` names {facts}. Leave out `{field}`.")
    return request.model_copy(update={"tensorflow": facts.version, "platform": facts.platform.value})


def _is_version_of(text: str, version: Version) -> bool:
    """Return whether the text names the version, as 2.19, 2.19.1 and 2.19.1+custom all name the last."""
    try:
        named = Version(text)
    except InvalidVersion:
        return False
    return named in (version, Version(version.public)) or str(named) in (
        version.base_version,
        f"{version.major}.{version.minor}",
    )

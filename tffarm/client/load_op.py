"""`tffarm.load_op`: from sources to ops in the running TensorFlow."""

import hashlib
import json
import os
import platform
import sys
import tarfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from tffarm.client.download_cache import download_cache
from tffarm.client.packing.clones import local_sources
from tffarm.client.packing.upload import packed
from tffarm.client.tensorflow_ids import native_id_of
from tffarm.errors import FarmError, InvalidInputError, UnavailableError
from tffarm.linkcheck.installations import find_package
from tffarm.linkcheck.report import REVISION as CHECKER_REVISION
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.target import TensorFlow
from tffarm.model.kinds import KINDS
from tffarm.model.request import NO_TESTS, TENSORFLOW_FIELDS
from tffarm.model.wheels.job import Variant
from tffarm.model.wheels.libraries import op_libraries, variant_of
from tffarm.op_loader.runtime import load_variant
from tffarm.platforms import Platform
from tffarm.results import Build, DryRun, State, UploadLimits
from tffarm.targets.metadata_cache import FolderMetadataCache
from tffarm.targets.packages import IMAGES_DIR

if TYPE_CHECKING:
    from tffarm.client.http import Client

# A result that is already cached must not wait long for a farm that is down.
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 2, 10

_loaded: dict[Path, ModuleType] = {}
"""The modules that this process has loaded, by the folder of their libraries."""
_loading = Lock()


class OpBuildError(FarmError):
    """The sources did not build. `build` is the whole record."""

    def __init__(self, build: Build) -> None:
        lines = [f"Build {build.id} {'failed' if build.failure else build.state}: {build.target}"]
        if build.failure:
            lines += [build.failure.message, *(f"Fix: {f.fix}" for f in build.failure.findings if f.fix)]
        super().__init__("\n".join(lines))
        self.build = build


class _Result(BaseModel, frozen=True):
    """What the download cache keeps of the latest build of some sources."""

    request: dict[str, Any]
    build_id: str
    variant: Variant
    warnings: list[Finding]

    @property
    def entry(self) -> str:
        """The cache entry that holds the files, named after their contents."""
        return f"ops/{hashlib.sha256(json.dumps(self.variant.files).encode()).hexdigest()}"


def load_op(sources: Path | str, *, client: "Client | None" = None, **request: Any) -> ModuleType:
    """Build a folder, a file, an archive or a git address for this TensorFlow and GPU, and return a module of its ops.

    `request` takes the fields of docs/requests.md. The farm is `client`, else the one that TFFARM_URL names, else an
    embedded one. None is needed for sources that this user has loaded before.
    """
    try:
        tensorflow = import_module("tensorflow")
    except ImportError as error:
        raise InvalidInputError(f"load_op builds for the TensorFlow of this Python, and found none: {error}") from error
    request = NO_TESTS | request
    with (
        local_sources(sources) as local,
        packed(local.path, request, partial(_upload_limits, client), lazy_limits=client is None) as archive,
    ):
        name = local.path.absolute().name.partition(".")[0]
        is_named = any(request.get(field) for field in TENSORFLOW_FIELDS)
        installation = None if is_named else _installation(tensorflow)
        result = _obtain(client, running_target(tensorflow), installation, request | local.fields, archive)
    with _loading:
        module = _load(tensorflow, result, name)
    for finding in result.warnings:
        warnings.warn(f"tffarm: {finding.code}: {finding.message} {finding.fix}", stacklevel=2)
    return module


def _upload_limits(client: "Client | None") -> UploadLimits | None:
    with _farm(client) as farm:
        return farm.limits(timeout=_SECONDS_TO_CONNECT) if client else farm.limits()


def _installation(tensorflow: Any) -> TensorFlow:
    folder = Path(tensorflow.sysconfig.get_lib())
    installation = find_package([folder.parent])
    if installation is None:
        raise InvalidInputError(f"The TensorFlow in {folder} has no libtensorflow_framework for an op to link.")
    return installation


def running_target(tensorflow: Any) -> dict[str, Any]:
    """Return the fields of a request that describe this process."""
    system = {"Darwin": "macos"}.get(platform.system(), platform.system().lower())
    gpus = tensorflow.config.list_physical_devices("GPU") if tensorflow.test.is_built_with_cuda() else []
    details = [tensorflow.config.experimental.get_device_details(gpu) for gpu in gpus]
    architectures = {"sm_{}{}".format(*gpu["compute_capability"]) for gpu in details if "compute_capability" in gpu}
    return {
        "tensorflow": tensorflow.__version__,
        "platform": Platform.parse(f"{system}-{platform.machine()}").value,
        "cuda": "auto" if gpus else None,
        **({"gpu_architectures": sorted(architectures)} if architectures else {}),
    }


def _key(request: dict[str, Any], installation: TensorFlow | None, archive: IO[bytes]) -> str:
    """Digest this tffarm's version, the request, TensorFlow, and the files, but not their times and owners."""
    # The kind may be in the sources' tffarm.toml, so every kind that takes sources counts.
    revisions = {kind.name: kind.revision for kind in KINDS.values() if "sources" in kind.fields}
    parts = [version("tffarm"), revisions, CHECKER_REVISION, request, installation and native_id_of(installation)]
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode())
    for pins in sorted(IMAGES_DIR.glob("*.lock")):
        digest.update(pins.read_bytes())
    try:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            for member in tar:
                digest.update(json.dumps([member.name, member.linkname, member.size]).encode())
                if member.isfile() and (content := tar.extractfile(member)):
                    digest.update(content.read())
    except tarfile.ReadError:
        # The user's own zip or tar.gz, which is digested as it is.
        archive.seek(0)
        digest.update(archive.read())
    archive.seek(0)
    return digest.hexdigest()


def _obtain(
    client: "Client | None",
    found: dict[str, Any],
    installation: TensorFlow | None,
    request: dict[str, Any],
    archive: IO[bytes],
) -> _Result:
    """Return the cached result, or fetch one if there is none or if the farm would now give another."""
    latest, key = FolderMetadataCache(download_cache().path("latest-ops")), _key(found | request, installation, archive)
    kept = None
    stored = latest.get(key)
    if stored:
        with suppress(ValidationError):
            result = _Result.model_validate_json(stored.json)
            kept = result if download_cache().find(result.entry) else None
    if kept and not _is_superseded(kept, client, archive):
        return kept
    try:
        with _farm(client) as farm:
            if installation:
                from tffarm.client.against import exact_fields

                found = found | exact_fields(farm, installation, lambda line: print(f"tffarm: {line}", file=sys.stderr))
            build = _submit(farm, found, request, archive)
            if kept and build.notice:
                raise UnavailableError(build.notice)
            result = _fetch(farm, build, found | request)
    except UnavailableError as error:
        if not kept:
            raise
        warnings.warn(
            f"tffarm: loading an earlier build, since the farm cannot make its own now. {error}", stacklevel=3
        )
        return kept
    latest.put(key, result.model_dump_json())
    return result


@contextmanager
def _farm(client: "Client | None") -> Iterator["Client"]:
    from tffarm.client.connection import connect

    with nullcontext(client) if client else connect() as farm:
        yield farm


def _is_superseded(kept: _Result, client: "Client | None", archive: IO[bytes]) -> bool:
    """Say whether the farm would now answer with another build or other warnings, as it may after an upgrade."""
    # An embedded farm is this version of tffarm, which the key covers.
    if not client and "://" not in os.environ.get("TFFARM_URL", ""):
        return False
    from httpx import Timeout

    form = {"data": {"request": json.dumps(kept.request)}, "files": {"sources": ("sources", archive)}}
    try:
        with _farm(client) as farm:
            timeout = Timeout(_SECONDS_TO_ANSWER, connect=_SECONDS_TO_CONNECT)
            current = farm.call(DryRun, "POST", "/v1/dry-runs", timeout=timeout, **form).build
    except FarmError as error:
        # A farm that has come to refuse these sources says why when they are submitted.
        return isinstance(error, InvalidInputError)
    return current is None or current.id != kept.build_id or _warnings_of(current) != kept.warnings


def _submit(farm: "Client", found: dict[str, Any], request: dict[str, Any], archive: IO[bytes]) -> Build:
    """Submit the build. If the farm refuses the GPUs in `found`, remove them from it and submit again."""
    try:
        return farm.submit(found | request, archive)
    except InvalidInputError:
        # A GPU may be newer than the release's CUDA. The release's own list ends in PTX, which serves it too.
        if not found.pop("gpu_architectures", None):
            raise
        return farm.submit(found | request, archive)


def _fetch(farm: "Client", build: Build, request: dict[str, Any]) -> _Result:
    if not build.state.has_ended:
        print(" ".join(filter(None, [f"tffarm: building for {build.target}.", build.notice])), file=sys.stderr)
    build = farm.wait(build)
    if build.state != State.SUCCEEDED:
        raise OpBuildError(build)
    if not op_libraries(build):
        raise InvalidInputError(f"Nothing that build {build.id} made uses TensorFlow, so it has no op to load.")
    result = _Result(
        request=request,
        build_id=build.id,
        variant=variant_of(build.target, build.artifacts),
        warnings=_warnings_of(build),
    )

    def download(folder: Path) -> None:
        for artifact in build.artifacts:
            farm.download(artifact, folder)

    download_cache().ensure(result.entry, download, lambda message: None, evictable=True)
    return result


def _warnings_of(build: Build) -> list[Finding]:
    """Return the warnings of a build and of its reports, each once."""
    findings = [*build.warnings, *(one for artifact in build.artifacts for one in artifact.link_check.findings)]
    return list({(one.code, one.message): one for one in findings if one.severity == "warning"}.values())


def _load(tensorflow: ModuleType, result: _Result, name: str) -> ModuleType:
    folder = download_cache().path(result.entry)
    if folder not in _loaded:
        try:
            attributes = load_variant(tensorflow, name, result.variant.model_dump(), folder)
        except ImportError as error:
            raise InvalidInputError(str(error)) from error
        _loaded[folder] = ModuleType(name)
        vars(_loaded[folder]).update(attributes)
    return _loaded[folder]

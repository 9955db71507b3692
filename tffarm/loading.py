"""`tffarm.load_op`: from sources to ops in the running TensorFlow."""

import hashlib
import json
import platform
import sys
import tarfile
from importlib import import_module
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

from tffarm.downloaded import downloaded
from tffarm.errors import FarmError, InvalidInputError
from tffarm.sources.packing import packed
from tffarm.targets.platforms import Platform
from tffarm.wheels.runtime import MANIFEST, load_libraries

if TYPE_CHECKING:
    from tffarm.client import Client
    from tffarm.results import Build

_loaded: dict[tuple[str, ...], ModuleType] = {}
"""By the digests of their libraries."""
_loading = Lock()


class OpBuildError(FarmError):
    """The sources did not build. `build` is the whole record."""

    def __init__(self, build: "Build") -> None:
        lines = [f"Build {build.id} {'failed' if build.failure else build.state}: {build.target}"]
        if build.failure:
            lines += [build.failure.message, *(f"Fix: {f.fix}" for f in build.failure.findings if f.fix)]
        super().__init__("\n".join(lines))
        self.build = build


def load_op(sources: Path | str, *, client: "Client | None" = None, **request: Any) -> ModuleType:
    """Build a folder, a file or an archive for this TensorFlow, platform and GPU, and return a module of its ops.

    `request` takes the fields of docs/requests.md. The farm is `client`, else the one that TFFARM_URL names, else one
    started for the occasion. None is needed for sources that this user has loaded before.
    """
    try:
        tensorflow = import_module("tensorflow")
    except ImportError as error:
        raise InvalidInputError(f"load_op builds for the TensorFlow of this Python, and found none: {error}") from error
    found = running_target(tensorflow)
    with packed(Path(sources), request) as archive:
        folder = downloaded().ensure(
            f"ops/{_key(found | request, archive)}",
            lambda folder: _fetch(client, found, request, archive, folder),
            lambda message: None,
            evictable=True,
        )
    with _loading:
        return _load(tensorflow, folder, Path(sources).absolute().name.partition(".")[0])


def running_target(tensorflow: Any) -> dict[str, Any]:
    """The fields of a request that describe this process."""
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


def _key(request: dict[str, Any], archive: IO[bytes]) -> str:
    """Of the request and the files' paths and contents. Times and owners are no part of it."""
    digest = hashlib.sha256(json.dumps(request, sort_keys=True).encode())
    try:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            for member in tar:
                digest.update(json.dumps([member.name, member.linkname, member.size]).encode())
                if member.isfile() and (content := tar.extractfile(member)):
                    digest.update(content.read())
    except tarfile.ReadError:
        # The user's own zip or tar.gz, which is as steady as any file.
        archive.seek(0)
        digest.update(archive.read())
    archive.seek(0)
    return digest.hexdigest()


def _fetch(
    client: "Client | None", found: dict[str, Any], request: dict[str, Any], archive: IO[bytes], folder: Path
) -> None:
    from contextlib import nullcontext

    from tffarm.connection import connect
    from tffarm.results import State
    from tffarm.wheels.libraries import op_libraries

    with nullcontext(client) if client else connect() as farm:
        try:
            build = farm.submit(found | request, archive)
        except InvalidInputError:
            # A GPU may be newer than the release's CUDA. The release's own list ends in PTX, which serves it too.
            if not found.pop("gpu_architectures", None):
                raise
            build = farm.submit(found | request, archive)
        if not build.state.has_ended:
            print(" ".join(filter(None, [f"tffarm: building for {build.target}.", build.notice])), file=sys.stderr)
        build = farm.wait(build)
        if build.state != State.SUCCEEDED:
            raise OpBuildError(build)
        for artifact in build.artifacts:
            farm.download(artifact, folder)
    libraries = op_libraries(build)
    if not libraries:
        raise InvalidInputError(f"Nothing that build {build.id} made uses TensorFlow, so it has no op to load.")
    manifest = {
        "load": [library.name for library in libraries],
        "digests": [artifact.sha256 for artifact in build.artifacts],
        "ops": [op.name for library in libraries for op in library.link_check.load_test.ops],
    }
    (folder / MANIFEST).write_text(json.dumps(manifest), "utf-8")


def _load(tensorflow: ModuleType, folder: Path, name: str) -> ModuleType:
    manifest = json.loads((folder / MANIFEST).read_text("utf-8"))
    if module := _loaded.get(digests := tuple(manifest["digests"])):
        return module
    # TensorFlow would load the library regardless, keep the old op, and fail when it finds two kernels for it.
    registry = import_module("tensorflow.python.framework.op_def_registry")
    if known := [op for op in manifest["ops"] if registry.get(op)]:
        raise InvalidInputError(
            f"This process already has another build of {', '.join(known)}, and TensorFlow cannot replace an op. "
            "Restart Python: the new build is cached."
        )
    libraries = [folder / file for file in manifest["load"]]
    ops = load_libraries(tensorflow, libraries)
    module = _loaded[digests] = ModuleType(name)
    vars(module).update(ops, __all__=sorted(ops), __libraries__=libraries)
    return module

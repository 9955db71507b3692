"""Unpacking an uploaded TensorFlow, and keeping a worker that has no sandbox from running any of it."""

import shutil
from collections.abc import Callable
from pathlib import Path

from tffarm.disk.backports import tarfile, zstd
from tffarm.errors import NotFoundError
from tffarm.model.plan import Plan
from tffarm.results import FailureKind
from tffarm.targets.conda_layout import add_links
from tffarm.targets.origins import UPLOAD_DISTRIBUTION, Origin
from tffarm.targets.unpacked import PROTOC, UnpackedRelease, release_entry, unpacked_path
from tffarm.targets.uploads.layout import is_native
from tffarm_worker.context.failures import failed
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.tools import BuildTools

NEEDS_A_SANDBOX = "an uploaded TensorFlow runs only in a sandbox, and this worker has TFFARM_SANDBOX=none"

# These run only the farm's compilers, which read an upload and run none of it.
_KINDS_THAT_ONLY_READ = ("op", "compile-commands", "warm")


def unpack_upload(origin: Origin, tools: BuildTools) -> UnpackedRelease:
    """Unpack an upload's headers and libraries into the tools folder."""

    def make(folder: Path) -> None:
        tools.journal.progress(f"Unpacking the uploaded TensorFlow {origin.version}")
        extract_upload(tools, origin.sha256, lambda path: folder / unpacked_path(path) if is_native(path) else None)
        add_links(folder)
        for protoc in folder.glob(PROTOC):
            protoc.chmod(0o755)

    root = tools.folder.ensure(release_entry(origin.label), make, tools.journal.progress, evictable=True)
    return UnpackedRelease(origin.distribution, origin.version, root)


def extract_upload(tools: BuildTools, upload_id: str, place: Callable[[str], Path | None]) -> None:
    """Write each file of an upload to where `place` says. The API has packed it, of plain files with checked paths."""
    try:
        archive = tools.open_upload(upload_id)
    except NotFoundError as error:
        raise failed(FailureKind.DEPENDENCY, str(error)) from error
    with archive, zstd.ZstdFile(archive) as unpacked, tarfile.open(fileobj=unpacked, mode="r:") as tar:
        for member in tar:
            tools.journal.check()
            path, content = place(member.name), tar.extractfile(member)
            if path and content:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file, 1 << 20)


def may_run(release: UnpackedRelease, tools: BuildTools) -> bool:
    """Return whether this worker may run a program that came with a TensorFlow."""
    return release.distribution != UPLOAD_DISTRIBUTION or tools.backend.name != "none"


def require_sandbox_if_needed(plan: Plan, sandboxes: Sandboxes) -> None:
    """Fail a build whose own code could load an upload, unless that would be in a sandbox."""
    if not sandboxes.may_load_tensorflow and (plan.test or plan.job.kind not in _KINDS_THAT_ONLY_READ):
        subject = "Tests" if plan.test else f"A build of kind {plan.job.kind}"
        raise failed(FailureKind.DEPENDENCY, f"{subject} would load TensorFlow, but {NEEDS_A_SANDBOX}.")

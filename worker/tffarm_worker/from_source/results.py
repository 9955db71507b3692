"""Laying out what was compiled as a wheel's files are, and proving that it is what was asked for."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tffarm.disk.backports import tarfile
from tffarm.disk.digests import digest_of
from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.report import LoadTest
from tffarm.results import FailureKind
from tffarm.targets.built_wheels import environment_around
from tffarm.targets.cuda import ptx_architecture
from tffarm.targets.origins import Origin
from tffarm.targets.unpacked import UnpackedRelease, release_entry, unpack_wheel
from tffarm.targets.uploads.repacking import repack
from tffarm.targets.wheel import Wheel
from tffarm_worker.command.machine import open_machine
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import failed
from tffarm_worker.packaging.libtensorflow import check_runtime
from tffarm_worker.toolchain.driver.config import virtual_architecture
from tffarm_worker.verify.probe import failed_load
from tffarm_worker.verify.verdicts import require_loads


@dataclass(frozen=True, kw_only=True)
class Compiled:
    """The files that have left the sandbox."""

    libraries: Path
    """The folder of those that are in no wheel."""
    wheel: Path | None
    headers: Path | None
    """The tar of the headers, if there is no wheel that has them."""


@contextmanager
def as_release(context: BuildContext, compiled: Compiled, official: Wheel | None) -> Iterator[UnpackedRelease]:
    """Lay the files out in the tools folder, where sandboxes see them, until the block ends."""
    entry, target = release_entry(f"compiled-{context.scratch.name}"), context.plan.target

    def make(folder: Path) -> None:
        shutil.copytree(compiled.libraries, folder / "tensorflow")
        if compiled.wheel:
            # A patch can make it anything, so it gets the checks and the limits of an upload.
            with compiled.wheel.open("rb") as file, repack(file, context.settings.max_tensorflow_size):
                unpack_wheel(file, folder)
        if compiled.headers and official:
            context.journal.note_input(official.filename, official.sha256)
            _merge_headers(context.unpack(Origin.of(official)), compiled.headers, folder / "tensorflow")

    with context.journal.step("unpack", FailureKind.DEPENDENCY):
        # Evictable, so that the folder of a worker that dies is not there for good.
        root = context.tools.folder.ensure(entry, make, context.journal.progress, evictable=True)
    try:
        yield UnpackedRelease(target.distribution, target.tensorflow, root)
    finally:
        context.tools.folder.remove(entry)


def require_gpu_code(library: Path, architectures: Sequence[str], *, has_kernels: bool) -> None:
    """Fail the build if a library lacks code for a GPU. Unless it `has_kernels`, it may have none for any."""
    with read_binary(library) as binary:
        found = [*binary.gpu_code.cubin, *binary.gpu_code.ptx]
    if not (architectures and (found or has_kernels)):
        return
    # A tree may make sm_90a of sm_90. That runs on the same GPUs.
    covered = {*found, *(name.rstrip("af") for name in found if name.startswith("sm_"))}
    wanted = [*architectures, virtual_architecture(ptx_architecture(architectures))]
    if missing := [name for name in wanted if name not in covered]:
        raise failed(
            FailureKind.LINK_CHECK,
            f"{library.name} has no code for {', '.join(missing)}, though the request names it. "
            f"The tree has compiled for {', '.join(found) or 'no GPU'}.",
        )


def check_wheel(context: BuildContext, release: UnpackedRelease, wheel: Path) -> OutputFile:
    """Link-check the wheel's libraries and import it, in a Python that has what it requires."""
    with context.journal.step("check the wheel", FailureKind.LOAD):
        report = require_loads(check_runtime(context, release), _import(context, wheel))
    return OutputFile(wheel.name, wheel, report)


def _import(context: BuildContext, wheel: Path) -> LoadTest:
    with wheel.open("rb") as file:
        spec = environment_around(file, wheel.name, digest_of(wheel))
    try:
        environment = context.catalog.environment(spec)
    except InvalidInputError as error:
        return LoadTest(status="not-run", reason=f"its requirements cannot be installed here: {error}")
    # The wheel is not in the store yet.
    tools = replace(context.tools, open_blob=lambda sha256: wheel.open("rb"))
    with open_machine(tools, context.sandboxes, environment) as machine:
        outcome = machine.run(["python", "-c", "import tensorflow"], cwd=".")
    return LoadTest(status="passed") if outcome.succeeded else failed_load(outcome.output, outcome.status)


def _merge_headers(wheel: UnpackedRelease, installed: Path, package_dir: Path) -> None:
    """Fill `package_dir` with the wheel's headers, and then with those in the tar `installed`.

    Bazel's `install_headers` leaves out many headers, above all those of other projects.
    """
    shutil.copytree(wheel.include_dir, package_dir / "include")
    with tarfile.open(installed, "r:") as tar:
        headers = (member for member in tar if member.isfile() and ".." not in member.name.split("/"))
        tar.extractall(package_dir / "include", (h.replace(mode=0o644, deep=False) for h in headers), filter="data")
    for notices in wheel.package_dir.glob("THIRD_PARTY_NOTICES.txt"):
        shutil.copy(notices, package_dir)

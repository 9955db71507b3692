"""The recipe of the kind `from-source`: TensorFlow itself, compiled by Bazel, then checked and packed."""

import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tffarm.farm.planning.from_source import FromSourceJob
from tffarm.results import FailureKind
from tffarm.settings import GIB, BazelSettings
from tffarm.targets.downloads import DownloadError, read_location
from tffarm.targets.origins import Origin
from tffarm.targets.source_releases import source_location
from tffarm.targets.unpacked import UnpackedRelease, release_entry
from tffarm_worker.bazel.checkpoints import Checkpoints
from tffarm_worker.bazel.configure import configure
from tffarm_worker.bazel.disk_cache import cache_flag
from tffarm_worker.bazel.installation import Installation, install_bazel
from tffarm_worker.bazel.session import Bazel
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.built_releases import merge_headers
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.downloads.cache import Checksum, Download, DownloadCache
from tffarm_worker.downloads.hosts import HostList
from tffarm_worker.packaging.build_tree import BuildTree
from tffarm_worker.packaging.libtensorflow import JNI, check_jni, pack_libraries, pack_monolith, recheck_libraries
from tffarm_worker.sandboxes.choice import sandbox_spec

_HEADERS = "//tensorflow:install_headers"
_LARGEST_OUTPUTS = 64 * GIB
_BIN = f"{SOURCES}/bazel-bin/tensorflow"

recheck = recheck_libraries


def build(context: BuildContext, job: FromSourceJob) -> list[OutputFile]:
    step, settings = context.journal.step, context.settings.bazel
    # The farm links libtensorflow itself, on top of these two, as it does for a wheel.
    stems = ["libtensorflow"] if job.monolithic else ["libtensorflow_framework", "libtensorflow_cc"]
    targets = [*(f"//tensorflow:{stem}.so" for stem in stems), _HEADERS]
    if job.jni:
        targets.append(f"//tensorflow/java:{JNI}")
    built = context.scratch / "built"

    with context.sandboxes.shell(replace(sandbox_spec(context.settings), on_disk=True, disk=_LARGEST_OUTPUTS)) as shell:
        with step("prepare", FailureKind.DEPENDENCY):
            installation = install_bazel(context.tools, job.bazel, context.plan.toolchain)
            _copy_source_in(context, shell, installation, job, settings)
        with step("configure", FailureKind.COMPILE):
            _apply_patches(context, shell, installation, job.patches)
            configuration = configure(context, shell, job, installation)
            flags = [*configuration.flags, cache_flag(shell)]
            hosts = HostList.of_tensorflow(settings)
            bazel = Bazel(context, shell, installation, hosts, flags, configuration.environment)
        with step("fetch", FailureKind.DEPENDENCY):
            bazel.run("build", targets, "--nobuild", "--keep_going")
        with step(f"bazel {job.bazel}", FailureKind.COMPILE):
            checkpoints = Checkpoints(context, shell, installation)
            checkpoints.restore()
            with checkpoints.saving(settings.checkpoint_seconds):
                bazel.run("build", targets)
            major = context.plan.target.tensorflow.partition(".")[0]
            libraries = {f"{stem}.so.{major}": f"{_BIN}/{stem}.so" for stem in stems}
            jni = {JNI: f"{_BIN}/java/{JNI}"} if job.jni else {}
            BuildTree(shell, installation.patchelf).copy_out(libraries | jni, built)
            _copy_headers_out(context, shell, context.scratch / "headers.tar")

    with _gathered(context, job, built, context.scratch / "headers.tar") as release:
        if job.monolithic:
            outputs = [pack_monolith(context, release, f"libtensorflow.so.{major}")]
        else:
            outputs = pack_libraries(context, release, job.outputs)
        if job.jni:
            outputs.append(check_jni(context, release, list(libraries)))
    checkpoints.discard()
    # The release's folder has gone, but `built` has the same libraries.
    return [
        replace(output, path=built / output.path.name) if output.path.is_relative_to(release.root) else output
        for output in outputs
    ]


def _copy_source_in(
    context: BuildContext, shell: Shell, bazel: Installation, job: FromSourceJob, settings: BazelSettings
) -> None:
    version, checksum = context.plan.target.tensorflow, Checksum("sha256", job.source)
    downloads = DownloadCache(context.settings.data_dir.resolve(), settings, context.journal.progress)
    context.journal.note_input(f"tensorflow {version} source", job.source)
    archive = downloads.open(checksum)
    if not archive:
        context.journal.progress(f"Fetching the source of TensorFlow {version}")
        try:
            deque(Download(downloads, read_location(source_location(settings, version)), checksum), maxlen=0)
        except DownloadError as error:
            message = f"The source of TensorFlow {version} {error}. Check TFFARM_BAZEL_TENSORFLOW_SOURCE."
            raise failed(FailureKind.DEPENDENCY, message) from error
        archive = downloads.open(checksum)
    assert archive
    with archive:
        # tar tells how an archive is compressed only from a file.
        script = f"cat > source && mkdir {SOURCES} && tar -xf source --strip-components=1 -C {SOURCES} && rm source"
        chunks = iter(lambda: archive.read(1 << 20), b"")
        outcome = shell.run(["sh", "-c", script], env={"PATH": bazel.search_path}, stdin=chunks)
    if not outcome.succeeded:
        raise failed(FailureKind.DEPENDENCY, f"The source of TensorFlow {version} is no tar archive.", outcome.output)


def _apply_patches(context: BuildContext, shell: Shell, bazel: Installation, patches: list[str]) -> None:
    if not patches:
        return
    with context.sources() as tree:
        for name in patches:
            argv = [f"{bazel.programs}/patch", "--strip=1", "--forward", "--batch", "--no-backup-if-mismatch"]
            outcome = shell.run(argv, cwd=SOURCES, stdin=[tree.read(name)])
            if not outcome.succeeded:
                raise failed(FailureKind.COMPILE, f"The patch {name} does not apply.", outcome.output)


def _copy_headers_out(context: BuildContext, shell: Shell, destination: Path) -> None:
    outcome = shell.run(
        ["tar", "-cf", "headers.tar", "--dereference", "--hard-dereference", "-C", f"{_BIN}/include", "."]
    )
    if not outcome.succeeded:
        raise failed(FailureKind.COMPILE, f"{_HEADERS} made no headers.", outcome.output)
    shell.copy_out({"headers.tar": destination})


@contextmanager
def _gathered(context: BuildContext, job: FromSourceJob, libraries: Path, headers: Path) -> Iterator[UnpackedRelease]:
    """Lay out the libraries and headers in the tools folder, where sandboxes see them, until the block ends."""
    entry = release_entry(f"compiled-{context.scratch.name}")

    def make(folder: Path) -> None:
        shutil.copytree(libraries, folder / "tensorflow")
        merge_headers(context.unpack(Origin.of(job.headers)), headers, folder / "tensorflow")

    with context.journal.step("gather headers", FailureKind.DEPENDENCY):
        context.journal.note_input(job.headers.filename, job.headers.sha256)
        # Evictable, so that the folder of a worker that dies is not there for good.
        root = context.tools.folder.ensure(entry, make, context.journal.progress, evictable=True)
    try:
        yield UnpackedRelease(context.plan.target.distribution, context.plan.target.tensorflow, root)
    finally:
        context.tools.folder.remove(entry)

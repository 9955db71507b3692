"""TensorFlow itself, compiled by Bazel, then packed and checked as a repacked release is."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from tffarm.model.plan import SOURCE_DISTRIBUTION, FromSourceJob, LibtensorflowJob
from tffarm.results import FailureKind
from tffarm.settings import GIB, BazelSettings
from tffarm.targets.downloads import DownloadError, read_location
from tffarm.targets.source_releases import source_location
from tffarm.targets.unpacked import UnpackedRelease
from tffarm.targets.wheel import Wheel
from tffarm_worker.bazel.checkpoints import DISK_CACHE, Checkpoints
from tffarm_worker.bazel.configure import configure
from tffarm_worker.bazel.downloads import Checksum, Downloads
from tffarm_worker.bazel.installation import Installation, install_bazel
from tffarm_worker.bazel.session import Bazel
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.built_releases import merge_headers
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.packaging.archives import check_unpacked, library_entries, pack_archive
from tffarm_worker.packaging.build_tree import BuildTree
from tffarm_worker.recipes.libtensorflow import repack_libtensorflow
from tffarm_worker.sandboxes.choice import sandbox_spec
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import require_loads

_HEADERS = "//tensorflow:install_headers"
_JNI = "libtensorflow_jni.so"
_LARGEST_OUTPUTS = 64 * GIB
_BIN = f"{SOURCES}/bazel-bin/tensorflow"


def build_tensorflow(context: BuildContext, job: FromSourceJob) -> list[OutputFile]:
    step, settings = context.journal.step, context.settings.bazel
    # The farm links libtensorflow itself, on top of these two, as it does for a wheel.
    stems = ["libtensorflow"] if job.monolithic else ["libtensorflow_framework", "libtensorflow_cc"]
    targets = [*(f"//tensorflow:{stem}.so" for stem in stems), _HEADERS, *[f"//tensorflow/java:{_JNI}"] * job.jni]
    built = context.scratch / "built"

    with context.sandboxes.shell(replace(sandbox_spec(context.settings), on_disk=True, disk=_LARGEST_OUTPUTS)) as shell:
        with step("prepare", FailureKind.DEPENDENCY):
            installation = install_bazel(context.tools, job.bazel, context.plan.toolchain)
            _put_source(context, shell, installation, job, settings)
        with step("configure", FailureKind.COMPILE):
            _apply_patches(context, shell, installation, job.patches)
            configuration = configure(context, shell, job, installation)
            flags = [*configuration.flags, f"--disk_cache={shell.work / DISK_CACHE}"]
            bazel = Bazel(context, shell, installation, flags, configuration.environment)
        with step("fetch", FailureKind.DEPENDENCY):
            bazel.run("build", targets, "--nobuild", "--keep_going")
        with step(f"bazel {job.bazel}", FailureKind.COMPILE):
            checkpoints = Checkpoints(context, shell, installation)
            checkpoints.restore()
            with checkpoints.saving(settings.checkpoint_seconds):
                bazel.run("build", targets)
            major = context.plan.target.tensorflow.partition(".")[0]
            libraries = {f"{stem}.so.{major}": f"{_BIN}/{stem}.so" for stem in stems}
            BuildTree(shell, installation.patchelf).copy_out(
                libraries | ({_JNI: f"{_BIN}/java/{_JNI}"} if job.jni else {}), built
            )
            _take_headers(context, shell, context.scratch / "headers.tar")

    with _as_release(context, built, context.scratch / "headers.tar") as (packer, release):
        if job.monolithic:
            outputs = [_pack_monolith(packer, release, f"libtensorflow.so.{major}")]
        else:
            outputs = repack_libtensorflow(packer, LibtensorflowJob(outputs=job.outputs))
        if job.jni:
            outputs.append(_check_jni(packer, release, list(libraries)))
        outputs = [_kept(context, output) for output in outputs]
    checkpoints.discard()
    return outputs


def _put_source(
    context: BuildContext, shell: Shell, bazel: Installation, job: FromSourceJob, settings: BazelSettings
) -> None:
    version, checksum = context.plan.target.tensorflow, Checksum("sha256", job.source)
    downloads = Downloads(context.settings.data_dir.resolve(), settings, context.journal.progress)
    context.journal.note_input(f"tensorflow {version} source", job.source)
    if not (archive := downloads.open(checksum)):
        context.journal.progress(f"Fetching the source of TensorFlow {version}")
        try:
            downloads.keep(read_location(source_location(settings, version)), checksum)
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


def _take_headers(context: BuildContext, shell: Shell, destination: Path) -> None:
    outcome = shell.run(
        ["tar", "-cf", "headers.tar", "--dereference", "--hard-dereference", "-C", f"{_BIN}/include", "."]
    )
    if not outcome.succeeded:
        raise failed(FailureKind.COMPILE, f"{_HEADERS} made no headers.", outcome.output)
    shell.copy_out({"headers.tar": destination})


@contextmanager
def _as_release(
    context: BuildContext, libraries: Path, headers: Path
) -> Iterator[tuple[BuildContext, UnpackedRelease]]:
    """For a while, the result lies where an unpacked wheel would, and a build context takes it for its wheel."""
    version = context.plan.target.tensorflow
    stand_in = Wheel(distribution=SOURCE_DISTRIBUTION, version=version, filename="", sha256=uuid4().hex)

    def make(folder: Path) -> None:
        shutil.copytree(libraries, folder / "tensorflow")
        merge_headers(context.release(), headers, folder / "tensorflow")

    with context.journal.step("gather headers", FailureKind.DEPENDENCY):
        root = context.tools.folder.ensure(
            f"tensorflow/{stand_in.label}", make, context.journal.progress, evictable=True
        )
    try:
        yield (
            replace(context, plan=context.plan.model_copy(update={"wheel": stand_in})),
            UnpackedRelease(stand_in, root),
        )
    finally:
        context.tools.folder.remove(f"tensorflow/{stand_in.label}")


def _pack_monolith(context: BuildContext, release: UnpackedRelease, soname: str) -> OutputFile:
    library, platform = release.package_dir / soname, context.plan.target.platform
    entries = library_entries(library, "libtensorflow", release.version, platform)
    with context.journal.step("check libtensorflow", FailureKind.LOAD), context.sandboxes.shell() as shell:
        report = check_unpacked(context.scratch, platform, entries, "libtensorflow.so")
        tester = LoadTester(context.tools, context.sandboxes, platform, library, library)
        report = require_loads(report, tester.open_c_api(shell, context.tools.path(library)))
    return pack_archive(context, release, "archive", entries, report)


def _check_jni(context: BuildContext, release: UnpackedRelease, beside: list[str]) -> OutputFile:
    jni, platform = release.package_dir / _JNI, context.plan.target.platform
    entries = {f"lib/{name}": release.package_dir / name for name in (*beside, _JNI)}
    with context.journal.step("check the JNI library", FailureKind.LOAD), context.sandboxes.shell() as shell:
        report = check_unpacked(context.scratch, platform, entries, _JNI)
        tester = LoadTester(context.tools, context.sandboxes, platform, jni, None)
        return OutputFile(_JNI, jni, require_loads(report, tester.open_alone(shell, context.tools.path(jni))))


def _kept(context: BuildContext, output: OutputFile) -> OutputFile:
    """One that is a file of the release must outlast it."""
    if output.path.is_relative_to(context.scratch):
        return output
    return replace(output, path=context.scratch / "built" / output.path.name)

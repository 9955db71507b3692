"""Turning TensorFlow's libraries into checked artifacts, whether they come from a wheel or were just compiled."""

import posixpath
from collections.abc import Collection
from pathlib import Path

from tffarm.disk.backports import tarfile
from tffarm.disk.tar import Link
from tffarm.linkcheck.report import LinkCheck
from tffarm.linkcheck.tables.libraries import CUDA_CONFIG, FRAMEWORK
from tffarm.model.names import artifact_name
from tffarm.model.plan import StoredResult
from tffarm.model.request import SourceOutput
from tffarm.platforms import Platform
from tffarm.results import FailureKind
from tffarm.targets.unpacked import UnpackedRelease, unpack_wheel
from tffarm_worker.context.build import BuildContext, OutputFile, RebuildNeededError
from tffarm_worker.packaging.archives import Entries, check_unpacked, library_entries, library_names, pack_archive
from tffarm_worker.packaging.consumers import PRIVATE_FOLDER
from tffarm_worker.packaging.forwarder import link_forwarder
from tffarm_worker.toolchain.clang import prepare_clang
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.recheck import complete_reports
from tffarm_worker.verify.verdicts import require_loads

JNI = "libtensorflow_jni.so"


def pack_libraries(
    context: BuildContext, release: UnpackedRelease, wanted: Collection[SourceOutput]
) -> list[OutputFile]:
    """Check the release's libraries, and return the outputs that are wanted."""
    platform = context.plan.target.platform
    name = artifact_name("framework", platform)
    libraries = _libraries(release, platform, release.framework)
    with context.journal.step("check the framework library", FailureKind.LOAD), context.sandboxes.shell() as shell:
        report = check_unpacked(context.scratch, platform, libraries, name)
        tester = LoadTester(context.tools, context.sandboxes, platform, release.framework, None)
        report = require_loads(report, tester.open_alone(shell, context.tools.path(release.framework)))
    outputs = []
    if "framework" in wanted:
        outputs.append(OutputFile(name, release.framework, report))
    if "framework-archive" in wanted:
        outputs.append(pack_archive(context, release, "framework-archive", libraries, report))
    if "archive" in wanted:
        outputs.append(pack_archive(context, release, "archive", *_link_libtensorflow(context, release)))
    return outputs


def pack_monolith(context: BuildContext, release: UnpackedRelease, soname: str) -> OutputFile:
    """Check a libtensorflow that is one library, and return its archive."""
    library, platform = release.package_dir / soname, context.plan.target.platform
    entries = library_entries(library, "libtensorflow", release.version, platform)
    with context.journal.step("check libtensorflow", FailureKind.LOAD), context.sandboxes.shell() as shell:
        report = check_unpacked(context.scratch, platform, entries, "libtensorflow.so")
        tester = LoadTester(context.tools, context.sandboxes, platform, library, library)
        report = require_loads(report, tester.open_c_api(shell, context.tools.path(library)))
    return pack_archive(context, release, "archive", entries, report)


def check_jni(context: BuildContext, release: UnpackedRelease) -> OutputFile:
    """Check the JNI library in one folder with the release's other libraries, and return it."""
    jni, platform = release.package_dir / JNI, context.plan.target.platform
    entries = {f"lib/{path.name}": path for path in release.package_dir.glob("libtensorflow*")}
    with context.journal.step("check the JNI library", FailureKind.LOAD), context.sandboxes.shell() as shell:
        report = check_unpacked(context.scratch, platform, entries, JNI)
        tester = LoadTester(context.tools, context.sandboxes, platform, jni, None)
        report = require_loads(report, tester.open_alone(shell, context.tools.path(jni)))
    return OutputFile(JNI, jni, report)


def check_runtime(context: BuildContext, release: UnpackedRelease) -> LinkCheck:
    """Link-check the library that has TensorFlow's kernels. Its report stands for a wheel."""
    platform = context.plan.target.platform
    libraries = _libraries(release, platform, release.framework, release.runtime)
    return check_unpacked(context.scratch, platform, libraries, platform.library_name("libtensorflow_cc"))


def recheck_libraries(context: BuildContext, result: StoredResult, folder: Path) -> dict[str, LinkCheck]:
    """Check the stored artifacts of this module's functions again, and return the reports by name."""
    target = context.plan.target
    entries: dict[str, str | Path | Link] = {}
    with context.journal.step("prepare", FailureKind.DEPENDENCY):
        for artifact in result.artifacts:
            file = folder / artifact.name
            if artifact.name == JNI:
                entries[f"lib/{JNI}"] = file
            elif artifact.name == artifact_name("framework", target.platform):
                entries |= library_entries(file, FRAMEWORK, target.tensorflow, target.platform)
            elif file.suffix == ".whl":
                release = UnpackedRelease(target.distribution, target.tensorflow, context.scratch / "wheel")
                unpack_wheel(file, release.root)
                entries |= _libraries(release, target.platform, release.framework, release.runtime)
            else:
                entries |= _unpack_libraries(file, context.scratch / f"{artifact.name}.libraries")
        lacks_config = target.cuda and CUDA_CONFIG not in entries
        if result.tensorflow and (lacks_config or _unstored_libraries(result, entries)):
            # The framework library was delivered alone, without what else the check reads of its wheel.
            entries |= _libraries(context.unpack(result.tensorflow, framework_only=True), target.platform)
    if _unstored_libraries(result, entries):
        raise RebuildNeededError(context.plan, "An artifact needs a library that was not stored with it.")
    with context.journal.step("link check", FailureKind.LINK_CHECK):
        # The report on an archive is on one of its libraries, which may be another artifact's too.
        names = dict.fromkeys(artifact.link_check.path for artifact in result.artifacts)
        checked = {name: check_unpacked(context.scratch, target.platform, entries, name) for name in names}
        return complete_reports({one.name: checked[one.link_check.path] for one in result.artifacts}, result)


def _unpack_libraries(archive: Path, folder: Path) -> Entries:
    """Unpack an archive's libraries, and return their entries with those of its symbolic links."""
    entries: dict[str, Path | Link] = {}
    with tarfile.open(archive, "r|gz") as tar:
        for member in tar:
            if member.issym():
                entries[member.name] = Link(member.linkname)
            elif posixpath.dirname(member.name) in ("lib", f"lib/{PRIVATE_FOLDER}") or member.name == CUDA_CONFIG:
                tar.extract(member, folder, filter="data")
                entries[member.name] = folder / member.name
    return entries


def _unstored_libraries(result: StoredResult, entries: Entries) -> set[str]:
    """Return the libraries that the first check found beside an artifact, but that `entries` lacks."""
    dependencies = (one for artifact in result.artifacts for one in artifact.link_check.dependencies)
    bundled = {posixpath.basename(one.name) for one in dependencies if one.provider == "bundled"}
    return bundled - set(map(posixpath.basename, entries))


def _link_libtensorflow(context: BuildContext, release: UnpackedRelease) -> tuple[Entries, LinkCheck]:
    """Link the library that forwards the C API. Return all the libraries of the archive, and the report on that one."""
    platform = context.plan.target.platform
    _, soname, plain = library_names("libtensorflow", release.version, platform)
    with context.journal.step("link libtensorflow", FailureKind.LINK):
        clang = prepare_clang(context.tools, platform)
        tester = LoadTester(context.tools, context.sandboxes, platform, release.framework, release.runtime)
        with context.sandboxes.shell() as shell:
            link_forwarder(context.tools, shell, clang, release, soname)
            shell.copy_out({soname: context.scratch / soname})
    libraries = _libraries(release, platform, release.framework, release.runtime, context.scratch / soname)
    with context.journal.step("check libtensorflow", FailureKind.LOAD), context.sandboxes.shell() as shell:
        report = check_unpacked(context.scratch, platform, libraries, plain)
        shell.copy_into(
            {
                name: Link(context.tools.path(file))
                if isinstance(file, Path) and file.is_relative_to(release.root)
                else file
                for name, file in libraries.items()
            }
        )
        return libraries, require_loads(report, tester.open_c_api(shell, shell.work / "lib" / plain))


def _libraries(release: UnpackedRelease, platform: Platform, *files: Path) -> Entries:
    """Lay out these libraries under all their names, with what else of the release the link check reads."""
    entries: dict[str, str | Path | Link] = {f"lib/{path.name}": path for path in release.bundled_libraries}
    # TensorFlow's run path looks for them where the wheel has them.
    entries |= {path.parent.name: Link("lib") for path in release.bundled_libraries}
    if (release.package_dir / CUDA_CONFIG).exists():
        entries[CUDA_CONFIG] = release.package_dir / CUDA_CONFIG
    for file in files:
        entries |= library_entries(file, file.name.partition(".")[0], release.version, platform)
    return entries

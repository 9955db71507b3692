"""The framework library and libtensorflow, repacked from the official wheel."""

from pathlib import Path

from tffarm.disk.tar import Link
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.names import artifact_name
from tffarm.model.plan import LibtensorflowJob
from tffarm.results import FailureKind
from tffarm.targets.unpacked import UnpackedRelease, unpack_framework
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.archives import Entries, check_unpacked, library_entries, library_names, pack_archive
from tffarm_worker.packaging.forwarder import link_forwarder
from tffarm_worker.toolchain.clang import prepare_clang
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import require_loads


def repack_libtensorflow(context: BuildContext, job: LibtensorflowJob) -> list[OutputFile]:
    with context.journal.step("prepare", FailureKind.DEPENDENCY):
        if job.outputs == ["framework"]:
            release = unpack_framework(
                context.plan.wheel, context.tools.index, context.tools.folder, context.journal.progress
            )
        else:
            release = context.release()

    outputs, platform = [], context.plan.target.platform
    libraries = _libraries(context, release, release.framework)
    with context.journal.step("check the framework library", FailureKind.LOAD), context.sandboxes.shell() as shell:
        name = artifact_name("framework", platform)
        report = check_unpacked(context.scratch, platform, libraries, name)
        tester = LoadTester(context.tools, context.sandboxes, platform, release.framework, None)
        load_test = tester.open_alone(shell, context.tools.path(release.framework))
        report = require_loads(report, load_test)
    if "framework" in job.outputs:
        outputs.append(OutputFile(name, release.framework, report))
    if "framework-archive" in job.outputs:
        outputs.append(pack_archive(context, release, "framework-archive", libraries, report))
    if "archive" in job.outputs:
        outputs.append(pack_archive(context, release, "archive", *_complete(context, release)))
    return outputs


def _complete(context: BuildContext, release: UnpackedRelease) -> tuple[Entries, LinkCheck]:
    """All the libraries of libtensorflow, and the report on the one that programs link."""
    platform = context.plan.target.platform
    _, soname, plain = library_names("libtensorflow", release.version, platform)
    with context.journal.step("link libtensorflow", FailureKind.LINK):
        clang = prepare_clang(context.tools, platform)
        tester = LoadTester(context.tools, context.sandboxes, platform, release.framework, release.runtime)
        with context.sandboxes.shell() as shell:
            link_forwarder(context.tools, shell, clang, release, soname)
            shell.copy_out({soname: context.scratch / soname})
    libraries = _libraries(context, release, release.framework, release.runtime, context.scratch / soname)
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


def _libraries(context: BuildContext, release: UnpackedRelease, *files: Path) -> Entries:
    entries: dict[str, str | Path | Link] = {f"lib/{path.name}": path for path in release.bundled_libraries}
    # TensorFlow's run path looks for them where the wheel has them.
    entries |= {path.parent.name: Link("lib") for path in release.bundled_libraries}
    for file in files:
        entries |= library_entries(file, file.name.partition(".")[0], release.version, context.plan.target.platform)
    return entries

"""Packing conda-forge's libtensorflow, with the libraries that it needs.

Those include curl, OpenSSL and libstdc++. A program's run path names `lib`, where they would replace the system's for
the program too. So they go in a folder that only TensorFlow's run path names.
"""

from collections.abc import Collection
from pathlib import Path

from tffarm.disk.tar import Link
from tffarm.linkcheck.tables.libraries import FRAMEWORK
from tffarm.model.names import Output, artifact_name
from tffarm.results import FailureKind
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.archives import check_unpacked, library_entries, library_names, pack_archive
from tffarm_worker.packaging.consumers import PRIVATE_FOLDER
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import require_loads


def pack_conda_libraries(
    context: BuildContext, release: UnpackedRelease, patchelf: Path, wanted: Collection[Output]
) -> list[OutputFile]:
    """Check the libraries of conda-forge's C package, and return the outputs that are wanted."""
    platform, tools = context.plan.target.platform, context.tools
    originals = {FRAMEWORK: release.framework, "libtensorflow": next(release.package_dir.glob("libtensorflow.so*"))}
    bundled = {f"lib/{PRIVATE_FOLDER}/{path.name}": path for path in release.bundled_libraries}
    entries: dict[str, str | Path | Link] = {**bundled}
    with context.sandboxes.shell() as shell:
        with context.journal.step("set the run paths", FailureKind.LINK):
            shell.copy_into({name: Link(tools.path(path)) for name, path in bundled.items()})
            for stem, original in originals.items():
                file, *_ = library_names(stem, release.version, platform)
                # Unlike DT_RUNPATH, DT_RPATH comes before LD_LIBRARY_PATH, as in the package.
                options = ["--force-rpath", "--set-rpath", f"$ORIGIN/{PRIVATE_FOLDER}:$ORIGIN"]
                shell.run_checked([tools.path(patchelf), *options, "--output", f"lib/{file}", tools.path(original)])
                shell.copy_out({f"lib/{file}": context.scratch / stem})
                entries |= library_entries(context.scratch / stem, stem, release.version, platform)
            shell.copy_into({name: link for name, link in entries.items() if isinstance(link, Link)})
        with context.journal.step("check libtensorflow", FailureKind.LOAD):
            tester = LoadTester(tools, context.sandboxes, platform, release.framework, originals["libtensorflow"])
            name = artifact_name("framework", platform)
            report = check_unpacked(context.scratch, platform, entries, name)
            report = require_loads(report, tester.open_alone(shell, shell.work / "lib" / name))
            framework = OutputFile(name, context.scratch / FRAMEWORK, report)
            report = check_unpacked(context.scratch, platform, entries, "libtensorflow.so")
            report = require_loads(report, tester.open_c_api(shell, shell.work / "lib/libtensorflow.so"))
    archive = pack_archive(context, release, "archive", entries, report)
    return [framework, archive] if "framework" in wanted else [archive]

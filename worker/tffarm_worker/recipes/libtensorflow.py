"""The framework library and libtensorflow, repacked from the official wheel."""

from pathlib import Path

from tffarm.linkcheck.report import LinkCheck
from tffarm.model.names import artifact_name
from tffarm.model.plan import LibtensorflowJob
from tffarm.results import FailureKind
from tffarm.targets.unpacked import UnpackedRelease, unpack_framework
from tffarm_worker.context.build import Product, Workshop
from tffarm_worker.context.shell import Link
from tffarm_worker.packaging.archives import Entries, check_unpacked, library_entries, library_names, pack_archive
from tffarm_worker.packaging.forwarder import link_forwarder
from tffarm_worker.toolchain.clang import prepare_clang
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import require_loads


def repack_libtensorflow(shop: Workshop, job: LibtensorflowJob) -> list[Product]:
    with shop.journal.step("prepare", FailureKind.DEPENDENCY):
        if job.outputs == ["framework"]:
            release = unpack_framework(shop.plan.wheel, shop.index, shop.tools, shop.journal.progress)
        else:
            release = shop.release()

    products = []
    libraries = _libraries(shop, release, release.framework)
    with shop.journal.step("check the framework library", FailureKind.LOAD), shop.shell() as shell:
        name = artifact_name("framework", shop.plan.target.platform)
        report = check_unpacked(shop, libraries, name)
        load_test = LoadTester(shop, release.framework, None).open_alone(shell, shop.path(release.framework))
        report = require_loads(report, load_test)
    if "framework" in job.outputs:
        products.append(Product(name, release.framework, report))
    if "framework-archive" in job.outputs:
        products.append(pack_archive(shop, release, "framework-archive", libraries, report))
    if "archive" in job.outputs:
        products.append(pack_archive(shop, release, "archive", *_complete(shop, release)))
    return products


def _complete(shop: Workshop, release: UnpackedRelease) -> tuple[Entries, LinkCheck]:
    """All the libraries of libtensorflow, and the report on the one that programs link."""
    platform = shop.plan.target.platform
    _, soname, plain = library_names("libtensorflow", release.version, platform)
    with shop.journal.step("link libtensorflow", FailureKind.LINK):
        clang = prepare_clang(shop)
        tester = LoadTester.of(shop, release)
        with shop.shell() as shell:
            link_forwarder(shop, shell, clang, release, soname, soname)
            shell.take({soname: shop.scratch / soname})
    libraries = _libraries(shop, release, release.framework, release.runtime, shop.scratch / soname)
    with shop.journal.step("check libtensorflow", FailureKind.LOAD), shop.shell() as shell:
        report = check_unpacked(shop, libraries, plain)
        shell.put(
            {
                name: Link(shop.path(file)) if isinstance(file, Path) and file.is_relative_to(release.root) else file
                for name, file in libraries.items()
            }
        )
        return libraries, require_loads(report, tester.open_c_api(shell, shell.work / "lib" / plain))


def _libraries(shop: Workshop, release: UnpackedRelease, *files: Path) -> Entries:
    entries: dict[str, str | Path | Link] = {f"lib/{path.name}": path for path in release.bundled_libraries}
    # TensorFlow's run path looks for them where the wheel has them.
    entries |= {path.parent.name: Link("lib") for path in release.bundled_libraries}
    for file in files:
        entries |= library_entries(file, file.name.partition(".")[0], release.version, shop.plan.target.platform)
    return entries

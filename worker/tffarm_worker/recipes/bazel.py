"""The recipe for a user's Bazel workspace, which is built with the farm's toolchain."""

from tffarm.farm.planning.bazel import BazelJob
from tffarm.results import FailureKind
from tffarm_worker.bazel.installation import install_bazel
from tffarm_worker.bazel.outputs import possible_binaries, prebuilt_libraries
from tffarm_worker.bazel.repositories import supply_repositories
from tffarm_worker.bazel.session import Bazel
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES
from tffarm_worker.packaging.build_tree import BuildTree
from tffarm_worker.packaging.collection import Collection
from tffarm_worker.toolchain.cuda import prepare_cuda_libraries
from tffarm_worker.toolchain.installation import configure_driver, runtime_libraries
from tffarm_worker.toolchain.shims.overlay import Shims
from tffarm_worker.toolchain.toolchain import prepare_toolchain
from tffarm_worker.verify.binaries import OUTPUTS, check_links
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import require_all_link, require_all_load_alone

_NOTHING_MADE = (
    "The targets make no shared library or program, and no `tests` were asked for. "
    "An op is a cc_binary with linkshared = True."
)


def build(context: BuildContext, job: BazelJob) -> list[OutputFile]:
    journal, tools, sandboxes, target = context.journal, context.tools, context.sandboxes, context.plan.target
    collection = Collection(context.scratch / OUTPUTS, target.platform, journal)

    with journal.step("prepare", FailureKind.DEPENDENCY):
        release = context.release()
        toolchain = prepare_toolchain(tools, sandboxes, context.plan, release)
        cuda = prepare_cuda_libraries(tools, toolchain.cuda, job.cuda_libraries)
        installation = install_bazel(tools, job.bazel, context.plan.toolchain)
        tester = LoadTester(tools, sandboxes, target.platform, release.framework, release.runtime)

    with sandboxes.shell() as shell:
        with journal.step(f"bazel {job.bazel}", FailureKind.COMPILE), context.sources() as tree:
            shell.copy_tar_into(tree.tar_chunks(), SOURCES)
            shims = Shims(tools, toolchain, release, tree)
            shims.note()
            config = configure_driver(tools, shell, release, shims.toolchain, cuda)
            flags = supply_repositories(tools, shell, tree, config, installation)
            bazel = Bazel(context, shell, installation, flags)
            if job.targets:
                outputs = possible_binaries(bazel.run("build", job.targets, "--keep_going").outputs())
                prebuilt = runtime_libraries(tools) | prebuilt_libraries(shell, installation)
                BuildTree(shell, installation.patchelf).collect(collection, outputs, prebuilt)
            binaries = collection.binaries
            if not (binaries.built or job.tests):
                raise failed(FailureKind.COMPILE, _NOTHING_MADE)
        if job.tests:
            with journal.step("test", FailureKind.COMPILE):
                bazel.run("test", job.tests, "--test_output=errors")

    with journal.step("link check", FailureKind.LINK_CHECK):
        reports = check_links(binaries, release, target.platform, journal.warnings)
        require_all_link(reports)

    with journal.step("load test", FailureKind.LOAD):
        reports = require_all_load_alone(sandboxes, tester, cuda, binaries, reports, target, journal)

    return [OutputFile(name, binaries.folder / name, report) for name, report in reports.items()]

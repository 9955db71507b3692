"""The recipe for a user's Bazel workspace, which is built with the farm's toolchain."""

from contextlib import ExitStack

from tffarm.farm.planning.bazel import BazelJob
from tffarm.results import FailureKind
from tffarm_worker.bazel.disk_cache import cache_flag, save_cache
from tffarm_worker.bazel.outputs import by_artifact_name, possible_binaries, prebuilt_libraries, workspace_paths
from tffarm_worker.bazel.stubs import noticing_stubs
from tffarm_worker.bazel.workspace import Workspace
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import failed
from tffarm_worker.packaging.build_tree import BuildTree
from tffarm_worker.packaging.collection import Collection
from tffarm_worker.packaging.tree_paths import save_tree_paths
from tffarm_worker.project.bazel_tests import run_bazel_tests
from tffarm_worker.project.tests import with_test
from tffarm_worker.toolchain.installation import runtime_libraries
from tffarm_worker.verify.binaries import OUTPUTS
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import SeparateLoadTest, prove

_NOTHING_MADE = (
    "The targets make no shared library or program, and no `tests` were asked for. "
    "An op is a cc_binary with linkshared = True."
)


def build(context: BuildContext, job: BazelJob) -> list[OutputFile]:
    if job.tests and not job.is_stage:
        # Only the plans of earlier versions have tests and no plan for them.
        untested = context.stage(context, context.plan)
        return with_test(untested, run_bazel_tests(context, job, None, untested))
    journal, tools, sandboxes, target = context.journal, context.tools, context.sandboxes, context.plan.target
    collection = Collection(context.scratch / OUTPUTS, target.platform, journal)

    with ExitStack() as stack:
        with journal.step("prepare", FailureKind.DEPENDENCY):
            tree = stack.enter_context(context.sources())
            workspace = Workspace(context, job, tree)
            release, installation = workspace.release, workspace.installation
            tester = LoadTester(tools, sandboxes, target.platform, release.framework, release.runtime)
            load_test = SeparateLoadTest(sandboxes, tester, workspace.cuda, stack)

        with journal.step(f"bazel {job.bazel}", FailureKind.COMPILE), ExitStack() as sandbox:
            shell = sandbox.enter_context(workspace.open_shell())
            workspace.shims.note()
            bazel = workspace.set_up(shell)
            # They are ready long before Bazel has started.
            sandbox.enter_context(workspace.with_caches(shell))
            flags = ["--keep_going", *([cache_flag(shell)] if job.tests else [])]
            outputs = {}
            if job.targets:
                with noticing_stubs(shell, installation, context.stubs) as log_flags:
                    events = bazel.run("build", job.targets, *flags, *log_flags)
                outputs = by_artifact_name(possible_binaries(events.outputs()))
                prebuilt = runtime_libraries(tools) | prebuilt_libraries(shell, installation)
                BuildTree(shell, installation.patchelf).collect(collection, outputs, prebuilt)
            binaries = collection.binaries
            if not (binaries.built or job.tests):
                raise failed(FailureKind.COMPILE, _NOTHING_MADE)
            attachments = [save_tree_paths(workspace_paths(outputs), context.scratch)] if job.is_stage else []
            if job.tests:
                if job.tests != job.targets:
                    with noticing_stubs(shell, installation, context.stubs) as log_flags:
                        bazel.run("build", job.tests, *flags, *log_flags)
                attachments.append(save_cache(shell, installation, context.scratch))

        return [*prove(context, release, binaries, load_test), *attachments]

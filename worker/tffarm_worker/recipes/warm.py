"""The recipe that gets a worker ready for a target, so that even its first op is quick. It makes no artifact."""

from tffarm.farm.planning.warm import WarmJob
from tffarm.results import FailureKind
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.toolchain.header_cache import make_headers, usual_headers
from tffarm_worker.toolchain.toolchain import prepare_toolchain
from tffarm_worker.verify.load_test import LoadTester


def build(context: BuildContext, job: WarmJob) -> list[OutputFile]:
    journal, tools, sandboxes = context.journal, context.tools, context.sandboxes
    with journal.step("prepare", FailureKind.DEPENDENCY):
        release = context.release()
        toolchain = prepare_toolchain(tools, sandboxes, context.plan, release)
        LoadTester(tools, sandboxes, context.plan.target.platform, release.framework, release.runtime)

    with journal.step("precompile headers", FailureKind.COMPILE):
        make_headers(context, usual_headers(toolchain))
    return []

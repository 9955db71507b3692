"""The recipe that gets a worker ready for a target, so that even its first op is quick. It makes no artifact."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tffarm.farm.planning.warm import WarmJob
from tffarm.results import FailureKind
from tffarm_worker.compile.header_cache import make_header, usual_headers
from tffarm_worker.compile.objects import compilers_at_once
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.toolchain.toolchain import prepare_toolchain
from tffarm_worker.verify.load_test import LoadTester


def build(context: BuildContext, job: WarmJob) -> list[OutputFile]:
    journal, tools, sandboxes = context.journal, context.tools, context.sandboxes
    with journal.step("prepare", FailureKind.DEPENDENCY):
        release = context.release()
        toolchain = prepare_toolchain(tools, sandboxes, context.plan, release)
        LoadTester(tools, sandboxes, context.plan.target.platform, release.framework, release.runtime)

    with journal.step("precompile headers", FailureKind.COMPILE):
        headers = usual_headers(toolchain)
        # A header with several passes runs them in parallel by itself.
        with ThreadPoolExecutor(compilers_at_once(context.settings)) as pool:
            list(pool.map(partial(make_header, context), [header for header in headers if len(header.passes) == 1]))
        for header in headers:
            make_header(context, header)
    return []

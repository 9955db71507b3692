"""Op libraries, from C, C++ and CUDA sources."""

import re
from contextlib import ExitStack
from pathlib import Path

from tffarm.linkcheck.report import LinkCheck
from tffarm.model.plan import LibraryPlan, OpJob
from tffarm.results import FailureKind
from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.commands import plan_compilations
from tffarm_worker.compile.link import Linked, Linker
from tffarm_worker.compile.objects import compile_all
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import BuildFailedError, failed
from tffarm_worker.context.shell import SOURCES
from tffarm_worker.toolchain.bundled_libraries import Bundle
from tffarm_worker.toolchain.cuda import cuda_run_path, prepare_cuda_libraries
from tffarm_worker.toolchain.link_inputs import OUTPUTS, LinkInputs
from tffarm_worker.toolchain.toolchain import Toolchain, prepare_toolchain
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import check_bundled, check_op, require_links, require_registers


def build_op(context: BuildContext, job: OpJob) -> list[OutputFile]:
    step, outputs = context.journal.step, context.scratch / OUTPUTS
    with ExitStack() as stack:
        with step("prepare", FailureKind.DEPENDENCY):
            toolchain = prepare_toolchain(context)
            linker = Linker(context, toolchain)
            tester = LoadTester.of(context, toolchain.release)
            tree = stack.enter_context(context.sources())
            shell = stack.enter_context(context.sandboxes.shell())
            of_cuda = sorted({name for library in job.libraries for name in library.cuda_libraries})
            library_path = cuda_run_path(shell, prepare_cuda_libraries(context, toolchain.cuda, of_cuda))
            load = stack.enter_context(tester.ahead(shell, library_path))
            shell.copy_tar_into(tree.tar_chunks(), SOURCES, also_make=OUTPUTS)
            units = plan_compilations(context, shell, tree, toolchain, job.libraries)
            bundle = Bundle(context, tree, job.libraries)

        with step("compile", FailureKind.COMPILE):
            compile_all(context, shell, tree, [unit for of_library in units for unit in of_library])

        with step("link", FailureKind.LINK):
            inputs = LinkInputs(context, shell, tree, bundle.sonames)
            ops = [linker.link(shell, *pair, inputs) for pair in zip(job.libraries, units, strict=True)]
            # The libraries leave the sandbox before any of their code runs, so what is checked is what is stored.
            shell.copy_out({f"{OUTPUTS}/{op.name}": outputs / op.name for op in ops})
            bundled = {
                path: number
                for number, library in enumerate(job.libraries)
                for path in bundle.add_needs(library, outputs / ops[number].name)
            }
            shell.copy_into({f"{OUTPUTS}/{path.name}": path for path in bundled})

        with step("link check", FailureKind.LINK_CHECK):
            reports = [_check(context, toolchain, op, outputs / op.name) for op in ops]
            reports_of_bundled = [
                require_links(check_bundled(context, toolchain.release, path, reports[n]))
                for path, n in bundled.items()
            ]

        with step("load test", FailureKind.LOAD):
            trials = load([f"{OUTPUTS}/{op.name}" for op in ops])
            including = {f"{one.name}.so" for one in job.libraries if _includes_tensorflow(tree, one)}
            reports = require_registers(context, reports, trials, including)

    # A bundled library was loaded with the op that needs it.
    loaded = reports[0].load_test.model_copy(update={"ops": []})
    reports += [report.with_load_test(loaded) for report in reports_of_bundled]
    return [OutputFile(report.path, outputs / report.path, report) for report in reports]


def _includes_tensorflow(tree: SourceTree, library: LibraryPlan) -> bool:
    return any(re.search(rb'include\s*["<]tensorflow/core/', tree.read(unit.path)) for unit in library.units)


def _check(context: BuildContext, toolchain: Toolchain, op: Linked, path: Path) -> LinkCheck:
    report = check_op(context, toolchain.release, path)
    if op.undefined:
        failure = failed(FailureKind.LINK, f"{op.name} does not link.", op.undefined.output).failure
        findings = report.findings if report.verdict == "fail" else failure.findings
        raise BuildFailedError(failure.model_copy(update={"findings": findings, "link_check": report}))
    return require_links(report)

"""The recipe for a project's own wheel: built by its backend, given its libraries, and proven by importing it."""

from contextlib import ExitStack
from pathlib import Path

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.package import PackageJob
from tffarm.farm.planning.planner import read_plan
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.expectations import extension_suffix, find_expectations
from tffarm.model.plan import StoredResult
from tffarm.model.wheels.libraries import representative
from tffarm.results import FailureKind
from tffarm_worker.command.compilers import add_compilers
from tffarm_worker.command.machine import open_machine
from tffarm_worker.command.made_files import restore_made_files
from tffarm_worker.command.sources import copy_sources
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.shell import SOURCES
from tffarm_worker.packaging.project_wheel import ProjectWheel, recheck_project_wheel
from tffarm_worker.project.backend import Backend, LibraryNeededError
from tffarm_worker.project.imports import require_imports
from tffarm_worker.project.metadata import describe_target
from tffarm_worker.project.placement import place_in_tree
from tffarm_worker.project.wheel_binaries import WheelBinaries
from tffarm_worker.project.wheel_layout import WheelLayout
from tffarm_worker.toolchain.cuda import CudaLibraries
from tffarm_worker.verify.binaries import check_links
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import SeparateLoadTest, require_all_link


def build(context: BuildContext, job: PackageJob) -> list[OutputFile]:
    if not job.libraries_first:
        try:
            return _build(context, job, [])
        except LibraryNeededError:
            context.journal.progress("The backend loads a library, so the farm builds the libraries first.")
    return _build(context, job, _libraries(context, job))


def _build(context: BuildContext, job: PackageJob, libraries: list[OutputFile]) -> list[OutputFile]:
    journal, tools, sandboxes, target = context.journal, context.tools, context.sandboxes, context.plan.target

    with ExitStack() as stack:
        tree = stack.enter_context(context.sources())
        # The wheel must be the same whether or not it is a stage, which lacks these.
        tests = set(job.test_files(tree))
        suffix = extension_suffix(job.environment.python, target.platform)
        expectations = [one for one in find_expectations(tree, suffix) if one.file not in tests]
        with ExitStack() as sandbox:
            with journal.step("prepare the backend", FailureKind.DEPENDENCY):
                release = context.release()
                machine = sandbox.enter_context(open_machine(tools, sandboxes, job.environment, job.packages))
                compilers = add_compilers(context, machine, job, tree) if target.platform.traits.is_native else None
                copy_sources(machine, tree, journal)
                restore_made_files(machine, libraries)
                in_tree = place_in_tree(libraries, expectations)
                machine.shell.copy_into({path: output.path for path, output in in_tree.items()}, SOURCES)
                unbuilt = [] if libraries else [one.path for one in expectations if one.is_for_ops]
                backend = Backend(context, compilers.machine if compilers else machine, job, tree, unbuilt)
                backend.install_requirements()

            with journal.step("backend", FailureKind.COMPILE):
                if compilers:
                    sandbox.enter_context(compilers.with_caches(context)).wait()
                run = backend.build_wheel(context.scratch / "unfinished.whl")
                wheel = stack.enter_context(ProjectWheel.open(context.scratch / "unfinished.whl"))
                contents = WheelBinaries(context, wheel, tree, libraries)
                if compilers:
                    compilers.shims.note(run.subjects("compiled", "failed"))
                    contents.collect_compiled(compilers, run, release)

        if not (libraries or contents.has_compiled_an_op):
            journal.progress("The backend has compiled no op, so the farm finds the libraries and builds them.")
            libraries = _libraries(context, job)
        with journal.step("link check of the wheel", FailureKind.LINK_CHECK):
            layout = WheelLayout(tree, wheel)
            binaries = contents.complete(layout.place(libraries, expectations, journal))
            reports = check_links(binaries, release, target.platform, journal.warnings)
            require_all_link(reports)

        with journal.step("load test of the wheel", FailureKind.LOAD):
            python, cuda = (machine.python.library, compilers.cuda) if compilers else (None, CudaLibraries())
            tester = LoadTester(tools, sandboxes, target.platform, release.framework, release.runtime, python)
            reports = SeparateLoadTest(sandboxes, tester, cuda, stack).require_all_load(binaries, reports, target)

        with journal.step("pack the wheel", FailureKind.LINK):
            describe_target(wheel, job, target, reports, binaries.folder, journal)
            path = wheel.write(context.scratch, {name: binaries.folder / name for name in reports})

    if job.import_spec:
        with journal.step("import", FailureKind.DEPENDENCY):
            require_imports(context, job.import_spec, path, reports, layout.loaders(expectations, reports))
    return [OutputFile(path.name, path, representative(reports))]


def recheck(context: BuildContext, result: StoredResult, folder: Path) -> dict[str, LinkCheck]:
    return recheck_project_wheel(context, result, folder)


def _libraries(context: BuildContext, job: PackageJob) -> list[OutputFile]:
    if isinstance(job.libraries, str):
        raise InvalidInputError(f"The package's backend compiles no op, and the farm cannot either. {job.libraries}")
    return context.stage(context, read_plan(job.libraries))

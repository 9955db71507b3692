"""The recipe for a project that is built by its own build system: make, CMake, setup.py or a script."""

from dataclasses import replace

from tffarm.farm.planning.command import CommandJob
from tffarm.results import FailureKind
from tffarm_worker.command.machine import install_programs, set_up_machine
from tffarm_worker.command.outputs import Outputs
from tffarm_worker.command.session import require_success, run_command, warn_of_ignored_failures
from tffarm_worker.command.sources import copy_sources
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.build_tree import BuildTree
from tffarm_worker.packaging.collection import Collection
from tffarm_worker.toolchain.cuda import prepare_cuda_libraries
from tffarm_worker.toolchain.installation import configure_driver
from tffarm_worker.toolchain.shims.overlay import Shims
from tffarm_worker.toolchain.toolchain import prepare_toolchain
from tffarm_worker.verify.binaries import OUTPUTS, check_links
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import require_all_link, require_all_load_alone


def build(context: BuildContext, job: CommandJob) -> list[OutputFile]:
    journal, tools, sandboxes, target = context.journal, context.tools, context.sandboxes, context.plan.target
    collection = Collection(context.scratch / OUTPUTS, target.platform, journal)

    with journal.step("prepare", FailureKind.DEPENDENCY):
        tools.require_pins(context.plan.toolchain, "command")
        release = context.release()
        toolchain = prepare_toolchain(tools, sandboxes, context.plan, release)
        cuda = prepare_cuda_libraries(tools, toolchain.cuda, job.cuda_libraries)
        programs = install_programs(tools, sandboxes, job, release)
        python = programs.python.library
        tester = LoadTester(tools, sandboxes, target.platform, release.framework, release.runtime, python)

    with sandboxes.shell(replace(sandboxes.default_spec, has_empty_usr=True)) as shell, context.sources() as tree:
        with journal.step("set up", FailureKind.DEPENDENCY):
            shims = Shims(tools, toolchain, release, tree)
            config = configure_driver(tools, shell, release, shims.toolchain, cuda)
            machine = set_up_machine(tools, shell, job, programs, release, config, cuda)
            copy_sources(shell, tree, journal, machine.own_search_path)

        with journal.step("command", FailureKind.COMPILE):
            run = run_command(shell, machine, job.command, target, journal)
            shims.note(run.subjects("compiled", "failed"))
            require_success(run, tree, names_artifacts=bool(job.artifacts))

        with journal.step("collect", FailureKind.LINK):
            outputs = Outputs(shell, machine, journal)
            chosen = outputs.choose(job.artifacts, run.subjects("linked-library"))
            folders = [*run.subjects("searched"), *machine.library_dirs, *outputs.library_dirs]
            BuildTree(shell, machine.programs / "patchelf").collect_by_path(collection, chosen, folders)
            binaries = collection.binaries
            outputs.note_untouched(binaries.bundled)
            if missing := outputs.shortfall(job.artifacts, chosen):
                raise run.error(missing, tree)
            warn_of_ignored_failures(run, journal)

    with journal.step("link check", FailureKind.LINK_CHECK):
        reports = check_links(binaries, release, target.platform, journal.warnings)
        require_all_link(reports)

    with journal.step("load test", FailureKind.LOAD):
        reports = require_all_load_alone(sandboxes, tester, cuda, binaries, reports, target, journal)

    return [OutputFile(name, binaries.folder / name, report) for name, report in reports.items()]

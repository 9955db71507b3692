"""The recipe for a project that is built by its own build system: make, CMake, setup.py or a script."""

from contextlib import ExitStack

from tffarm.farm.planning.command import CommandJob
from tffarm.results import FailureKind
from tffarm_worker.command.compilers import add_compilers
from tffarm_worker.command.machine import open_machine
from tffarm_worker.command.made_files import save_made_files
from tffarm_worker.command.outputs import Outputs
from tffarm_worker.command.session import require_success, run_command, warn_of_ignored_failures
from tffarm_worker.command.sources import copy_sources
from tffarm_worker.command.stubs import noticing_stubs
from tffarm_worker.command.sysconfig import answer_sysconfig
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.build_tree import BuildTree
from tffarm_worker.packaging.collection import Collection
from tffarm_worker.verify.binaries import OUTPUTS
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import SeparateLoadTest, prove


def build(context: BuildContext, job: CommandJob) -> list[OutputFile]:
    journal, tools, sandboxes, target = context.journal, context.tools, context.sandboxes, context.plan.target
    collection = Collection(context.scratch / OUTPUTS, target.platform, journal)

    with ExitStack() as stack:
        with journal.step("prepare", FailureKind.DEPENDENCY):
            release, tree = context.release(), stack.enter_context(context.sources())
            machine = stack.enter_context(open_machine(tools, sandboxes, job.environment, job.packages))
            compilers = add_compilers(context, machine, job, tree)
            python = machine.python.library
            tester = LoadTester(tools, sandboxes, target.platform, release.framework, release.runtime, python)
            caches = stack.enter_context(ExitStack())
            caches_are_ready = caches.enter_context(compilers.with_caches(context))
            copy_sources(machine, tree, journal)
            answer_sysconfig(context, machine, job, tree)
            load_test = SeparateLoadTest(sandboxes, tester, compilers.cuda, stack)

        with journal.step("command", FailureKind.COMPILE), noticing_stubs(machine, context.stubs, journal):
            with caches:
                caches_are_ready.wait()
                run = run_command(compilers.machine, ["bash", "-c", job.command], target, journal)
            compilers.shims.note(run.subjects("compiled", "failed"))
            require_success(run, tree, names_artifacts=bool(job.artifacts))

        with journal.step("collect", FailureKind.LINK):
            outputs = Outputs(machine, journal)
            chosen = outputs.choose(job.artifacts, run.subjects("linked-library"))
            folders = [*run.subjects("searched"), *compilers.library_dirs, *outputs.library_dirs]
            build_tree = BuildTree(machine.shell, machine.programs / "patchelf")
            build_tree.collect_by_path(collection, chosen, folders)
            build_tree.link_to_each_other(collection, release, journal)
            binaries = collection.binaries
            outputs.note_untouched(binaries.bundled)
            if missing := outputs.shortfall(job.artifacts, chosen):
                raise run.error(missing, tree)
            warn_of_ignored_failures(run, journal)
            attachments = [save_made_files(machine, context.scratch)] if job.keeps_made_files else []

        return [*prove(context, release, binaries, load_test), *attachments]

"""The recipe of the kind `compile-commands`: how an op's files would be compiled, for an editor. None is compiled."""

from functools import partial
from itertools import chain

from tffarm.farm.planning.compile_commands import CompileCommandsJob
from tffarm.results import FailureKind
from tffarm_worker.compile.compilation_database import write_database
from tffarm_worker.compile.compilations import plan_compilations
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.shell import SOURCES
from tffarm_worker.discovery.libraries import LibraryFinder
from tffarm_worker.toolchain.shims.overlay import Shims
from tffarm_worker.toolchain.toolchain import prepare_toolchain


def build(context: BuildContext, job: CompileCommandsJob) -> list[OutputFile]:
    journal, tools, op = context.journal, context.tools, job.op

    with context.sources() as tree, context.sandboxes.shell() as shell:
        with journal.step("prepare", FailureKind.DEPENDENCY):
            release = context.release()
            toolchain = prepare_toolchain(tools, context.sandboxes, context.plan, release)
            submitted = set(tree.files())
            shell.copy_tar_into(tree.tar_chunks(), SOURCES)
            shims = Shims(tools, toolchain, release, tree)
            compilations_of = partial(plan_compilations, tools, shell, tree, release, shims.toolchain)
            libraries = op.libraries
            if op.discovery:
                finder = LibraryFinder(context, shell, tree, libraries[0], op.discovery, compilations_of)
                # An editor also opens the files that no library needs.
                libraries = [finder.candidates]
            compilations = chain.from_iterable(compilations_of(libraries))

        with journal.step("pack the headers", FailureKind.INFRASTRUCTURE):
            generated = [path for path in tree.files() if path not in submitted]
            files = write_database(shell, compilations, generated, context.scratch)

    return [OutputFile(file.name, file, link_check=None) for file in files]

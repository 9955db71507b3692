"""The recipe for op libraries from C, C++ and CUDA sources."""

import re
from contextlib import ExitStack
from functools import partial
from itertools import chain

from tffarm.farm.planning.op import OpJob
from tffarm.model.plan import LibraryPlan
from tffarm.results import FailureKind
from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.compilations import plan_compilations
from tffarm_worker.compile.link import OpLinker
from tffarm_worker.compile.link_inputs import LinkInputs
from tffarm_worker.compile.objects import compile_all
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.shell import SOURCES
from tffarm_worker.discovery.libraries import LibraryFinder
from tffarm_worker.packaging.collection import Collection
from tffarm_worker.packaging.prebuilt import PrebuiltLibraries
from tffarm_worker.toolchain.cuda import cuda_run_path, prepare_cuda_libraries
from tffarm_worker.toolchain.shims.overlay import Shims
from tffarm_worker.toolchain.toolchain import prepare_toolchain
from tffarm_worker.verify.binaries import OUTPUTS, check_links
from tffarm_worker.verify.load_test import LoadSession, LoadTester
from tffarm_worker.verify.verdicts import require_all_link, require_all_load


def build(context: BuildContext, job: OpJob) -> list[OutputFile]:
    journal, tools, sandboxes, target = context.journal, context.tools, context.sandboxes, context.plan.target
    collection = Collection(context.scratch / OUTPUTS, target.platform, journal)

    with ExitStack() as stack:
        with journal.step("prepare", FailureKind.DEPENDENCY):
            release = context.release()
            toolchain = prepare_toolchain(tools, sandboxes, context.plan, release)
            tester = LoadTester(tools, sandboxes, target.platform, release.framework, release.runtime)
            tree = stack.enter_context(context.sources())
            shell = stack.enter_context(sandboxes.shell())
            shell.copy_tar_into(tree.tar_chunks(), SOURCES, also_make=OUTPUTS)
            shims = Shims(tools, toolchain, release, tree)
            compilations_of = partial(plan_compilations, tools, shell, tree, release, shims.toolchain)
            finder = None
            if job.discovery:
                finder = LibraryFinder(context, shell, tree, job.libraries[0], job.discovery, compilations_of)
            libraries = [finder.candidates] if finder else job.libraries
            cuda_libraries = sorted({name for library in libraries for name in library.cuda_libraries})
            library_path = cuda_run_path(shell, prepare_cuda_libraries(tools, toolchain.cuda, cuda_libraries))
            session = stack.enter_context(LoadSession(tester, shell, library_path))
            session.preload_tensorflow()
            compilations = compilations_of(libraries)

        with journal.step("compile", FailureKind.COMPILE):
            if finder:
                libraries, compilations = finder.compile(compilations[0])
            # Two libraries of one name are refused here, before a request's own libraries are compiled.
            prebuilt = PrebuiltLibraries(collection, tree, tools, libraries)
            if not finder:
                compile_all(context, shell, tree, list(chain.from_iterable(compilations)))
            shims.note(compilation.source for compilation in chain.from_iterable(compilations))

        with journal.step("link", FailureKind.LINK):
            inputs = LinkInputs(shell, tree, target.platform, prebuilt.sonames, journal, context.scratch)
            linker = OpLinker(shell=shell, inputs=inputs, release=release, journal=journal, scratch=context.scratch)
            linker_errors = linker.link_all(libraries, compilations)
            # The libraries leave the sandbox before any of their code runs, so what is checked is what is stored.
            shell.copy_out({f"{OUTPUTS}/{name}": collection.folder / name for name in collection.binaries.built})
            for library in libraries:
                prebuilt.bundle_for(library)
            binaries = collection.binaries
            shell.copy_into({f"{OUTPUTS}/{name}": binaries.folder / name for name in binaries.bundled})

        with journal.step("link check", FailureKind.LINK_CHECK):
            reports = check_links(binaries, release, target.platform, journal.warnings)
            require_all_link(reports, linker_errors)

        with journal.step("load test", FailureKind.LOAD):
            including = {f"{one.name}.so" for one in libraries if _includes_tensorflow(tree, one)}
            reports = require_all_load(session, binaries, reports, target, journal, including)

    return [OutputFile(name, binaries.folder / name, report) for name, report in reports.items()]


def _includes_tensorflow(tree: SourceTree, library: LibraryPlan) -> bool:
    return any(re.search(rb'include\s*["<]tensorflow/core/', tree.read(unit.path)) for unit in library.units)

"""Compiling an op's files: from the cache where possible, and as many at once as processors and memory allow."""

import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import BoundedSemaphore

from tffarm.settings import GIB, Settings
from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.compilations import Compilation
from tffarm_worker.compile.header_cache import choose_headers, header_flags
from tffarm_worker.compile.nvcc_stages import stages_of
from tffarm_worker.compile.object_cache import ObjectCache
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed_to_compile
from tffarm_worker.context.shell import SOURCES, Outcome, Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver import clang_cuda
from tffarm_worker.toolchain.driver.safe_flags import are_safe, are_safe_for_nvcc

_MEMORY_PER_COMPILER = 1.5 * GIB
_HEADER_AT_FAULT = re.compile(r"\.pch\b|PCH|precompiled|AST file|after instantiation|PLEASE submit")


def compile_all(context: BuildContext, shell: Shell, tree: SourceTree, compilations: Sequence[Compilation]) -> None:
    """Leave an object for each compilation in the sandbox, or fail the build with the errors of every file."""
    if errors := compile_each(context, shell, tree, compilations):
        raise failed_to_compile(errors, context.plan.target.tensorflow)


def compile_each(
    context: BuildContext, shell: Shell, tree: SourceTree, compilations: Sequence[Compilation]
) -> dict[str, str]:
    """Leave an object in the sandbox for each file that compiles. Return the compiler's output for the others."""
    cache = ObjectCache(context, tree, shell)
    files: dict[str, str | Path] = {}
    missing = []
    for compilation in compilations:
        if compilation.compiler.uses_nvcc:
            files |= compilation.nvcc_files(shell.work / SOURCES)
        if cached := cache.find(compilation):
            context.journal.write(f"Unchanged: {compilation.source}\n{cached.output}")
            files[compilation.object] = cached.path
        else:
            missing.append(compilation)
    shell.copy_into(files)

    headers = choose_headers(context, tree, missing)
    outcomes = _Batch(context.tools, shell, missing, headers, compilers_at_once(context.settings)).run()

    # One file's flags could tamper with every object in the sandbox.
    if all(are_safe(compilation.compiler.flags) for compilation in missing):
        compiled = {stem: outcome.output for stem, outcome in outcomes.items() if outcome.succeeded}
        cache.store(compiled, [c for c in missing if c.stem in compiled and c.lists_dependencies])
    return {c.source: outcomes[c.stem].output for c in missing if not outcomes[c.stem].succeeded}


def compilers_at_once(settings: Settings) -> int:
    return max(1, min(settings.build_cpus, int(settings.build_memory / _MEMORY_PER_COMPILER)))


def _with_specific_ptx(compilation: Compilation, outcome: Outcome) -> Compilation | None:
    """Return the compilation to retry with if a file needs what only an architecture such as sm_90a has."""
    cuda = compilation.compiler.config.cuda
    if not cuda or cuda.ptx in cuda.architectures or f"not supported on .target '{cuda.ptx}'" not in outcome.output:
        return None
    config = replace(compilation.compiler.config, cuda=replace(cuda, ptx=cuda.architectures[-1]))
    return replace(compilation, compiler=replace(compilation.compiler, config=config))


class _Batch:
    """The compilations of one build that were not in the object cache."""

    def __init__(
        self, tools: BuildTools, shell: Shell, compilations: Sequence[Compilation], headers: dict[str, Path], jobs: int
    ) -> None:
        self._tools = tools
        self._progress = tools.journal.progress
        self._shell = shell
        self._compilations = compilations
        self._headers = headers
        self._jobs = jobs
        self._slots = BoundedSemaphore(self._jobs)
        self._outcomes: dict[str, Outcome] = {}

    def run(self) -> dict[str, Outcome]:
        """Compile the files, and return the outcomes by stem."""
        with ThreadPoolExecutor(self._jobs) as pool:
            # The slowest go first.
            list(pool.map(self._compile, sorted(self._compilations, key=lambda c: c.compiler.language != "cuda")))
        return self._outcomes

    def _compile(self, compilation: Compilation) -> None:
        header = self._headers.get(compilation.stem)
        how = " with a precompiled header" if header else ""
        self._progress(f"Compiling {compilation.source}{how}")
        outcome = self._attempt(compilation, header)
        if header and not outcome.succeeded and _HEADER_AT_FAULT.search(outcome.output):
            self._progress(f"Compiling {compilation.source} again, without it")
            outcome = self._attempt(compilation, None)
        if not outcome.succeeded and (specific := _with_specific_ptx(compilation, outcome)):
            self._progress(f"Compiling {compilation.source} again, with no PTX for later GPUs")
            outcome = self._attempt(specific, None)
        if not outcome.succeeded and (lockstep := compilation.compiler.in_lockstep(outcome.output)):
            self._progress(f"Compiling {compilation.source} again, with each warp's threads in lockstep as on Pascal")
            outcome = self._attempt(replace(compilation, compiler=lockstep), None)
        self._outcomes[compilation.stem] = outcome

    def _attempt(self, compilation: Compilation, header: Path | None) -> Outcome:
        flags = partial(header_flags, self._tools, header)
        if compilation.compiler.uses_nvcc:
            return self._run_stages(self._nvcc_stages(compilation))
        if compilation.compiler.language != "cuda":
            return self._run(compilation.command(flags(0)))
        arguments = compilation.compiler, compilation.argument, f"../{compilation.stem}", flags
        return self._run_stages([clang_cuda.device_commands(*arguments), [clang_cuda.host_command(*arguments)]])

    def _nvcc_stages(self, compilation: Compilation) -> list[list[list[str]]]:
        threads = math.ceil(self._jobs / len([other for other in self._compilations if other.compiler.uses_nvcc]))
        plain = [[compilation.nvcc_command(threads)]]
        # An image's nvcc, or an unknown flag, may do more than a dry run tells.
        is_known = not compilation.compiler.cuda.is_in_image and are_safe_for_nvcc(compilation.compiler.flags)
        if threads == 1 or not is_known:
            return plain
        listing = bytearray()
        argv = ["sh", "-c", '"$@" 2>&1', "sh", *compilation.nvcc_command(1, dry_run=True)]
        self._shell.run(argv, cwd=SOURCES, stdout=listing.extend)
        return stages_of(compilation, listing.decode(errors="replace")) or plain

    def _run_stages(self, stages: Sequence[Sequence[Sequence[str]]]) -> Outcome:
        """Run the stages in order, and the commands of each stage in parallel."""
        output = ""
        with ThreadPoolExecutor(self._jobs) as pool:
            for stage in stages:
                for outcome in pool.map(self._run, stage):
                    if not outcome.succeeded:
                        pool.shutdown(cancel_futures=True)
                        return outcome
                    output += outcome.output
        return Outcome(0, output)

    def _run(self, argv: Sequence[str]) -> Outcome:
        with self._slots:
            return self._shell.run(argv, cwd=SOURCES)

"""Running the compilers of one build, as many at once as processors and memory allow."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from threading import BoundedSemaphore

from tffarm_worker.compile.cached_files import CachedFiles, Part
from tffarm_worker.compile.compilations import Compilation
from tffarm_worker.compile.nvcc_steps import Step, Steps, steps_of
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import SOURCES, Outcome, Shell
from tffarm_worker.sandboxes.sandbox import Sink
from tffarm_worker.toolchain.driver import clang_cuda
from tffarm_worker.toolchain.driver.caches.headers import BLAMES_HEADER, HeaderSpec
from tffarm_worker.toolchain.driver.caches.inputs import digest
from tffarm_worker.toolchain.driver.safe_flags import are_safe
from tffarm_worker.toolchain.header_cache import compilers_at_once

_Work = Callable[[], Outcome]


@dataclass(frozen=True)
class Task:
    """A file that is not in the object cache. The keys are the indexes of the compiler's passes."""

    compilation: Compilation
    headers: dict[int, HeaderSpec] = field(default_factory=dict)
    cached_passes: dict[int, str] = field(default_factory=dict)
    """What each pass printed whose code is in the sandbox already."""
    made: list[tuple[Part, str]] = field(default_factory=list)
    """What is in the sandbox once the file has compiled, with what was printed for it."""


class Batch:
    def __init__(
        self, context: BuildContext, shell: Shell, cache: CachedFiles, tasks: Sequence[Task], *, may_store: bool
    ) -> None:
        self._journal = context.journal
        self._shell = shell
        self._cache = cache
        self._tasks = tasks
        self._may_store = may_store
        self._jobs = compilers_at_once(context.settings)
        self._slots = BoundedSemaphore(self._jobs)

    def run(self) -> list[Outcome]:
        """Compile the files, and return their outcomes."""
        with ThreadPoolExecutor(self._jobs) as pool:
            slowest_first = sorted(self._tasks, key=lambda task: task.compilation.compiler.language != "cuda")
            futures = {task.compilation.stem: pool.submit(self._compile, task) for task in slowest_first}
        return [futures[task.compilation.stem].result() for task in self._tasks]

    def _compile(self, task: Task) -> Outcome:
        compilation, progress = task.compilation, self._journal.progress
        progress(f"Compiling {compilation.source}{' with a precompiled header' if task.headers else ''}")
        outcome = self._attempt(task)
        if task.headers and not outcome.succeeded and BLAMES_HEADER.search(outcome.output):
            progress(f"Compiling {compilation.source} again, without it")
            outcome = self._attempt(replace(task, headers={}))
        if not outcome.succeeded and (specific := _with_specific_ptx(compilation, outcome)):
            progress(f"Compiling {compilation.source} again, with no PTX for later GPUs")
            outcome = self._attempt(Task(specific))
        if not outcome.succeeded and (lockstep := compilation.compiler.in_lockstep(outcome.output)):
            progress(f"Compiling {compilation.source} again, with each warp's threads in lockstep as on Pascal")
            outcome = self._attempt(Task(replace(compilation, compiler=lockstep)))
        if outcome.succeeded:
            task.made.append((Part(compilation), outcome.output))
        return outcome

    def _attempt(self, task: Task) -> Outcome:
        def header_flags(pass_index: int) -> list[str]:
            return task.headers[pass_index].flags if pass_index in task.headers else []

        compilation = task.compilation
        if compilation.compiler.uses_nvcc:
            return self._run_nvcc(compilation)
        if compilation.compiler.language != "cuda":
            return self._run(compilation.command(header_flags(0)))
        arguments = compilation.compiler, compilation.argument, f"../{compilation.stem}", header_flags
        made = []

        def run_pass(index: int, command: list[str]) -> Outcome:
            if index in task.cached_passes:
                return Outcome(0, task.cached_passes[index])
            outcome = self._run(command)
            made.append((Part(compilation, index), outcome.output))
            return outcome

        devices = [partial(run_pass, *pair) for pair in enumerate(clang_cuda.device_commands(*arguments))]
        outcome = self._in_stages(devices, self._each([clang_cuda.host_command(*arguments)]))
        if outcome.succeeded:
            task.made.extend(made)
        return outcome

    def _run_nvcc(self, compilation: Compilation) -> Outcome:
        steps = self._steps_of(compilation)
        if not steps:
            files = sum(task.compilation.compiler.uses_nvcc for task in self._tasks)
            return self._run(compilation.nvcc_command(threads=math.ceil(self._jobs / files)))
        run_step = partial(self._run_step, compilation)
        outcome = self._in_stages(
            [partial(run_step, step) for step in steps.parses],
            self._each(steps.corrections),
            [partial(run_step, steps.host)],
            self._each([steps.assemble]),
        )
        self._shell.run(steps.tidy, cwd=SOURCES)
        return outcome

    def _steps_of(self, compilation: Compilation) -> Steps | None:
        # An image's nvcc, or an unknown flag, may do more than a dry run tells.
        if compilation.compiler.cuda.is_in_image or not are_safe(compilation.compiler.flags):
            return None
        listing = self._shell.read_all(compilation.nvcc_command(1, dry_run=True), cwd=SOURCES)
        return steps_of(compilation, listing)

    def _run_step(self, compilation: Compilation, step: Step) -> Outcome:
        file_digest = bytearray()
        preprocessed = self._run(step.preprocess, file_digest.extend)
        if not preprocessed.succeeded:
            return preprocessed
        key = digest(step.identity, file_digest.decode(errors="replace"))
        output = self._cache.restore_step(key, compilation.stem)
        if output is not None:
            self._journal.write(f"Unchanged: {compilation.source}, {step.name}\n{output}")
            return Outcome(0, preprocessed.output + output)
        outcome = self._run(step.run)
        if outcome.succeeded and self._may_store:
            self._cache.store_step(key, compilation.stem, step.outputs, outcome.output)
        return Outcome(outcome.status, preprocessed.output + outcome.output)

    def _each(self, commands: Iterable[Sequence[str]]) -> list[_Work]:
        return [partial(self._run, command) for command in commands]

    def _in_stages(self, *stages: Sequence[_Work]) -> Outcome:
        """Run the stages in order, and the work of each stage in parallel."""
        output = ""
        with ThreadPoolExecutor(self._jobs) as pool:
            for stage in stages:
                for future in [pool.submit(work) for work in stage]:
                    outcome = future.result()
                    if not outcome.succeeded:
                        pool.shutdown(cancel_futures=True)
                        return outcome
                    output += outcome.output
        return Outcome(0, output)

    def _run(self, argv: Sequence[str], stdout: Sink | None = None) -> Outcome:
        with self._slots:
            return self._shell.run(argv, cwd=SOURCES, stdout=stdout)


def _with_specific_ptx(compilation: Compilation, outcome: Outcome) -> Compilation | None:
    """Return the compilation to retry with if a file needs what only an architecture such as sm_90a has."""
    cuda = compilation.compiler.config.cuda
    if not cuda or cuda.ptx in cuda.architectures or f"not supported on .target '{cuda.ptx}'" not in outcome.output:
        return None
    config = replace(compilation.compiler.config, cuda=replace(cuda, ptx=cuda.architectures[-1]))
    return replace(compilation, compiler=replace(compilation.compiler, config=config))

"""Getting an op's objects: from the cache where possible, and otherwise with the best precompiled header."""

from collections.abc import Sequence

from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.batch import Batch, Task
from tffarm_worker.compile.cached_files import CachedFiles, Part
from tffarm_worker.compile.compilations import Compilation
from tffarm_worker.compile.sandbox_files import SandboxFiles
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed_to_compile
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.toolchain.driver.caches.files import Files
from tffarm_worker.toolchain.driver.caches.headers import Candidate
from tffarm_worker.toolchain.driver.safe_flags import are_safe
from tffarm_worker.toolchain.header_cache import HeaderRequests


def compile_all(context: BuildContext, shell: Shell, tree: SourceTree, compilations: Sequence[Compilation]) -> None:
    """Leave an object for each compilation in the sandbox, or fail the build with the errors of every file."""
    if errors := compile_each(context, shell, tree, compilations):
        raise failed_to_compile(errors, context.plan.target.tensorflow)


def compile_each(
    context: BuildContext, shell: Shell, tree: SourceTree, compilations: Sequence[Compilation]
) -> dict[str, str]:
    """Leave an object in the sandbox for each file that compiles. Return the compiler's output for the others."""
    if not compilations:
        return {}
    files = SandboxFiles(tree, context.tools, shell, compilations[0].compiler.config.caches.fixed_dirs)
    cache = CachedFiles(context, shell, files)
    for_nvcc = (one.nvcc_files(shell.work / SOURCES) for one in compilations if one.compiler.uses_nvcc)
    shell.copy_into({name: text for texts in for_nvcc for name, text in texts.items()})

    tasks = []
    for compilation, output in zip(compilations, cache.restore(list(map(Part, compilations))), strict=True):
        if output is None:
            tasks.append(Task(compilation))
        else:
            context.journal.write(f"Unchanged: {compilation.source}\n{output}")
    _restore_gpu_code(context, cache, tasks)
    _choose_headers(context, files, tasks)

    # One file's flags could tamper with every file in the sandbox.
    may_store = all(are_safe(task.compilation.compiler.flags) for task in tasks)
    # gcc reads a submitted precompiled header in place of the header beside it, but not when it only preprocesses.
    if any(task.compilation.compiler.uses_gcc for task in tasks):
        may_store &= not any(".gch" in path for path, _ in tree.outline())
    outcomes = Batch(context, shell, cache, tasks, may_store=may_store).run()
    if may_store:
        cache.store([made for task in tasks if task.compilation.compiler.lists_dependencies for made in task.made])
    pairs = zip(tasks, outcomes, strict=True)
    return {task.compilation.source: outcome.output for task, outcome in pairs if not outcome.succeeded}


def _restore_gpu_code(context: BuildContext, cache: CachedFiles, tasks: Sequence[Task]) -> None:
    """Spare clang the passes whose code is cached."""
    by_clang = [task for task in tasks if not task.compilation.compiler.uses_nvcc]
    passes = [(task, index) for task in by_clang for index in range(len(task.compilation.compiler.passes) - 1)]
    outputs = cache.restore([Part(task.compilation, index) for task, index in passes])
    for (task, index), output in zip(passes, outputs, strict=True):
        if output is not None:
            task.cached_passes[index] = output
            gpu = task.compilation.compiler.cuda.device_passes[index]
            context.journal.write(f"Unchanged: {task.compilation.source}, {gpu}\n{output}")


def _choose_headers(context: BuildContext, files: Files, tasks: Sequence[Task]) -> None:
    candidates = [
        (task, index, candidate)
        for task in tasks
        for index, candidate in enumerate(Candidate.of(files, task.compilation.compiler, task.compilation.source))
        if index not in task.cached_passes
    ]
    requests = HeaderRequests(context)
    missing = [(spec, candidate) for _, _, candidate in candidates if (spec := candidate.missing_header())]
    requests.want((spec for spec, _ in missing), without_any=(spec for spec, one in missing if not one.best_header()))
    for task, index, candidate in candidates:
        if header := candidate.best_header():
            task.headers[index] = header
            requests.use(header.folder)

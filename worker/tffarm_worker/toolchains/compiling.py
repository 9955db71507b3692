"""Compiling an op's files, as many at once as the build's processors and memory allow."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import BoundedSemaphore

from tffarm.plan import LibraryPlan
from tffarm.results import FailureKind
from tffarm.settings import GIB
from tffarm_worker.failures import failed
from tffarm_worker.shell import SOURCES, Outcome, Shell
from tffarm_worker.toolchains.compilation import Compilation
from tffarm_worker.toolchains.cuda import prepare_cuda_libraries
from tffarm_worker.toolchains.flags import sort_flags
from tffarm_worker.toolchains.toolchain import Toolchain
from tffarm_worker.workshop import Workshop

_MEMORY_OF_A_COMPILER = 1.5 * GIB


def plan_compilations(
    shop: Workshop, toolchain: Toolchain, library: LibraryPlan, number: int, shell: Shell
) -> list[Compilation]:
    folders = [shop.path(shop.packages(packages)) / "include" for packages in library.packages]
    folders += prepare_cuda_libraries(shop, toolchain.cuda, library.cuda_libraries).include_dirs
    own = [*(f"-I./{folder}" for folder in library.include_dirs), *(f"-D{define}" for define in library.defines)]
    renamed = {shop.path(shop.tools.root): "tools", f"{shop.path(toolchain.release.include_dir)}/": ""}
    renamed |= {shell.work: ".", shell.work / SOURCES: ".", f"{shell.work / SOURCES}/": ""}
    compilations = []
    for position, unit in enumerate(library.units):
        flags = sort_flags([*own, *unit.flags], unit.language, toolchain.abi, shop.plan.target.gpu_architectures)
        for warning in flags.warnings:
            shop.journal.warn(warning)
        compilations.append(
            Compilation(
                toolchain=toolchain,
                source=unit.path,
                language=unit.language,
                flags=flags,
                dependency_flags=[word for folder in folders for word in ("-isystem", str(folder))],
                path_flags=[f"-ffile-prefix-map={old}={new}" for old, new in renamed.items()],
                stem=f"{number}-{position}",
                is_relocatable=library.relocatable_device_code,
            )
        )
    return compilations


def compile_all(shop: Workshop, shell: Shell, compilations: Sequence[Compilation]) -> None:
    jobs = max(1, min(shop.settings.build_cpus, int(shop.settings.build_memory / _MEMORY_OF_A_COMPILER)))
    slots = BoundedSemaphore(jobs)
    by_nvcc = [compilation for compilation in compilations if compilation.uses_nvcc]
    shell.put({name: text for c in by_nvcc for name, text in c.nvcc_files(shell.work / SOURCES).items()})
    outcomes: dict[str, Outcome] = {}

    def run(argv: Sequence[str]) -> Outcome:
        with slots:
            return shell.run(argv, cwd=SOURCES)

    def compile_one(compilation: Compilation) -> None:
        if all(outcome.succeeded for outcome in list(outcomes.values())):
            shop.journal.progress(f"Compiling {compilation.source}")
            if compilation.uses_nvcc:
                outcomes[compilation.stem] = run(compilation.nvcc_command(math.ceil(jobs / len(by_nvcc))))
            else:
                outcomes[compilation.stem] = run(compilation.clang_command())

    with ThreadPoolExecutor(jobs) as pool:
        # The slowest go first.
        list(pool.map(compile_one, sorted(compilations, key=lambda c: c.language != "cuda")))
    for compilation in compilations:
        if (outcome := outcomes.get(compilation.stem)) and not outcome.succeeded:
            message = f"{compilation.source} does not compile."
            raise failed(FailureKind.COMPILE, message, outcome.output, tensorflow=shop.plan.target.tensorflow)

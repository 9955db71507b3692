"""A machine on which a project's libraries can run, and installing its wheel there."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tffarm.farm.planning.machine import MachineJob
from tffarm.linkcheck.report import LinkCheck
from tffarm.targets.environments import Environment
from tffarm_worker.command.machine import Machine, open_machine
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.project.import_paths import site_folder
from tffarm_worker.sandboxes.gpus import DRIVER_FOLDERS
from tffarm_worker.toolchain.clang import prepare_clang
from tffarm_worker.toolchain.cuda import cuda_run_path, prepare_cuda, prepare_cuda_libraries, sets_providing
from tffarm_worker.toolchain.wheels import site_packages
from tffarm_worker.verify.sanitizers import ASAN_OPTIONS, asan_runtime

_WHEELS = "wheels"


@contextmanager
def open_runtime(
    context: BuildContext, environment: Environment, reports: Sequence[LinkCheck], *, gpu: bool = False
) -> Iterator[Machine]:
    """Open a machine that has the CUDA libraries which the binaries of these reports need, and a GPU if asked."""
    tools, plan = context.tools, context.plan
    job = plan.job if isinstance(plan.job, MachineJob) else None
    gpus = context.settings.gpus if gpu else None
    with open_machine(tools, context.sandboxes, environment, job.packages if job else None, gpus=gpus) as machine:
        variables = {"PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}
        if plan.cuda:
            clang = prepare_clang(tools, plan.target.platform)
            toolkit = prepare_cuda(tools, context.sandboxes, plan.cuda, plan.target.gpu_architectures, clang)
            needed = (dependency.name for report in reports for dependency in report.dependencies)
            names = {*sets_providing(needed, plan.cuda), *(job.cuda_libraries if job else ())}
            libraries = prepare_cuda_libraries(tools, toolkit, sorted(names))
            if gpu:
                # TensorFlow's own CUDA libraries go first, as for a user. The driver's stub must be nowhere.
                driver = () if plan.cuda.is_in_image else DRIVER_FOLDERS
                folders = [*_nvidia_folders(tools, machine), *map(PurePosixPath, [*libraries.library_dirs, *driver])]
                # By default the first process takes nearly all of the GPU's memory, which other builds share.
                variables["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
            else:
                folders = cuda_run_path(machine.shell, libraries)
            variables["LD_LIBRARY_PATH"] = ":".join(map(str, folders))
        yield replace(machine, variables={**machine.variables, **variables})


def _nvidia_folders(tools: BuildTools, machine: Machine) -> list[PurePosixPath]:
    """Return the folders of the libraries in NVIDIA's wheels, some of which TensorFlow's run paths leave out."""
    nvidia = f"{site_packages(machine.python.version)}/nvidia/"
    return [
        tools.path(wheel.prefix / folder)
        for wheel in machine.python.wheels
        for folder in wheel.manifest.library_folders
        if folder.startswith(nvidia) and folder.endswith("/lib")
    ]


def install_wheel(context: BuildContext, machine: Machine, wheel: Path) -> PurePosixPath:
    """Install a wheel with pip, and return the folder that has it. The environment has its dependencies already."""
    machine.shell.copy_into({f"{_WHEELS}/{wheel.name}": wheel})
    argv = [
        "python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--no-cache-dir",
        f"./{wheel.name}",
    ]
    outcome = machine.run(argv, cwd=_WHEELS)
    if not outcome.succeeded:
        message = f"pip cannot install {wheel.name} on Python {machine.python.version}. `python` chooses another."
        raise failed(context.journal.failure_kind, message, outcome.output)
    return site_folder(machine)


def sanitizer_variables(reports: Iterable[LinkCheck], folder: PurePosixPath) -> dict[str, str]:
    """Return what a process needs to load sanitized libraries, whose artifacts are in `folder`."""
    runtime = next(filter(None, map(asan_runtime, reports)), None)
    if runtime is None:
        return {}
    return {"LD_PRELOAD": posixpath.join(folder, runtime), "ASAN_OPTIONS": ASAN_OPTIONS, "TF_ENABLE_ONEDNN_OPTS": "0"}

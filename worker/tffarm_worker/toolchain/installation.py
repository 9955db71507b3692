"""Installing the driver in a sandbox, as a program that needs nothing but a Python."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path, PurePosixPath

from tffarm.targets.packages import OPENMP
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.cuda import CudaLibraries, cuda_run_path
from tffarm_worker.toolchain.driver import launcher
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.program import CONFIG_FILE
from tffarm_worker.toolchain.ndebug import prepare_ndebug_wrappers
from tffarm_worker.toolchain.sanitizers import prepare_sanitizer_runtimes, sanitizer_libraries, with_sanitizer_headers

DRIVER_FOLDER = "compiler-driver"
PYTHON_OPTIONS = ("-IS", "-X", "utf8")

_WORKER = Path(__file__).parents[1]
# The driver imports these, and they import only each other and the standard library.
_MODULES_OF_TFFARM = ("errors.py", "platforms.py", "sources/file_names.py", "model/flags.py")


def configure_driver(
    tools: BuildTools, shell: Shell, release: UnpackedRelease, toolchain: DriverConfig, cuda: CudaLibraries
) -> DriverConfig:
    """Return the configuration for a project's own build system, which may also run the programs that it links."""
    run_path = [tools.path(tools.packages("cpu/root")) / "lib", tools.path(release.package_dir)]
    openmp = tools.path(tools.packages(OPENMP))
    sanitizers = prepare_sanitizer_runtimes(tools)
    return replace(
        with_sanitizer_headers(toolchain, tools, release),
        # The build may generate sources, so nobody can tell beforehand whether one undefines NDEBUG.
        ndebug_dir=prepare_ndebug_wrappers(tools, release),
        include_dirs=[*cuda.include_dirs, f"{openmp}/include"],
        library_dirs=[*cuda.link_dirs, f"{openmp}/lib", str(sanitizers)],
        has_libomp=True,
        caches=replace(toolchain.caches, work=f"{shell.work}/", socket=str(shell.work / DRIVER_FOLDER / "caches.sock")),
        # A binary that leaves the sandbox loses this run path.
        run_path=list(map(str, [*run_path, openmp / "lib", sanitizers, *cuda_run_path(shell, cuda)])),
    )


def runtime_libraries(tools: BuildTools) -> dict[str, list[str]]:
    """Return the sandbox's paths of the runtimes that the driver may link and a user's machine may lack, by soname."""
    return sanitizer_libraries(tools) | {"libomp.so": [str(tools.path(tools.packages(OPENMP)) / "lib/libomp.so")]}


def driver_files(config: DriverConfig, entry_point: Path, *packages: Path) -> dict[str, str]:
    """Return the texts of a folder that Python runs as a program, by path.

    `entry_point` becomes its `__main__`. `packages` are the folders of those that it imports besides the driver.
    """
    modules = {f"tffarm/{path}": files("tffarm").joinpath(path).read_text("utf-8") for path in _MODULES_OF_TFFARM}
    for folder in (Path(__file__).with_name("driver"), *packages):
        for module in folder.rglob("*.py"):
            modules[str(module.relative_to(_WORKER.parent))] = module.read_text("utf-8")
    parents = {f"{parent}/__init__.py": "" for path in modules for parent in PurePosixPath(path).parents[:-1]}
    return parents | modules | {"__main__.py": entry_point.read_text("utf-8"), CONFIG_FILE: config.to_json()}


def install_driver(shell: Shell, texts: Mapping[str, str], python: PurePosixPath, arguments: str = '"$@"') -> str:
    """Copy the `driver_files` into the sandbox, and return the text of a script that runs them from anywhere."""
    shell.copy_into({f"{DRIVER_FOLDER}/{path}": text for path, text in texts.items()})
    folder = shell.work / DRIVER_FOLDER
    command = [
        str(python),
        *PYTHON_OPTIONS,
        str(folder / Path(launcher.__file__).relative_to(_WORKER.parent)),
        str(folder),
    ]
    return f"#!/bin/sh\nexec {shlex.join(command)} {arguments}\n"

"""Installing the driver in a sandbox, as a program that needs nothing but a Python."""

import shlex
from dataclasses import replace
from importlib.resources import files
from pathlib import Path, PurePosixPath

from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.cuda import CudaLibraries, cuda_run_path
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.program import CONFIG_FILE
from tffarm_worker.toolchain.ndebug import prepare_ndebug_wrappers

_FOLDER = "compiler-driver"
_PACKAGE = "tffarm_worker/toolchain/driver"
# The driver imports these, and they import only each other and the standard library.
_MODULES_OF_TFFARM = ("errors.py", "platforms.py", "sources/file_names.py", "model/flags.py")


def configure_driver(
    tools: BuildTools, shell: Shell, release: UnpackedRelease, toolchain: DriverConfig, cuda: CudaLibraries
) -> DriverConfig:
    """Return the configuration for a project's own build system, which may also run the programs that it links."""
    run_path = [tools.path(tools.packages("cpu/root")) / "lib", tools.path(release.package_dir)]
    return replace(
        toolchain,
        # The build may generate sources, so nobody can tell beforehand whether one undefines NDEBUG.
        ndebug_dir=prepare_ndebug_wrappers(tools, release),
        include_dirs=cuda.include_dirs,
        library_dirs=cuda.link_dirs,
        # A binary that leaves the sandbox loses this run path.
        run_path=list(map(str, [*run_path, *cuda_run_path(shell, cuda)])),
    )


def driver_files(config: DriverConfig, entry_point: Path) -> dict[str, str]:
    """Return the texts of a folder that Python runs as a program, by path. `entry_point` becomes its `__main__`."""
    modules = {f"tffarm/{path}": files("tffarm").joinpath(path).read_text("utf-8") for path in _MODULES_OF_TFFARM}
    for module in Path(__file__).with_name("driver").glob("*.py"):
        modules[f"{_PACKAGE}/{module.name}"] = module.read_text("utf-8")
    packages = {f"{parent}/__init__.py": "" for path in modules for parent in PurePosixPath(path).parents[:-1]}
    return packages | modules | {"__main__.py": entry_point.read_text("utf-8"), CONFIG_FILE: config.to_json()}


def install_driver(shell: Shell, config: DriverConfig, entry_point: Path, python: PurePosixPath) -> str:
    """Copy the driver into the sandbox, and return the text of a script that runs it from anywhere."""
    shell.copy_into({f"{_FOLDER}/{path}": text for path, text in driver_files(config, entry_point).items()})
    command = [str(python), "-IS", "-X", "utf8", str(shell.work / _FOLDER)]
    return f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'

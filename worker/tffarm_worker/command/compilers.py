"""Giving a machine the compilers and the CUDA toolkit, where a project's build files look for them."""

import json
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from threading import Event

from tffarm.disk.tar import Link
from tffarm.farm.planning.machine import MachineJob
from tffarm.sources.tree import SourceTree
from tffarm_worker.command.machine import Machine
from tffarm_worker.command.wrapper import entry_point
from tffarm_worker.command.wrapper.layout import LAYOUT_FILE, Layout
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import SOURCES
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.sandboxes.sandbox import IMAGE_TOOLKIT
from tffarm_worker.toolchain.cache_service import serving_caches
from tffarm_worker.toolchain.cuda import CudaLibraries, prepare_cuda_libraries
from tffarm_worker.toolchain.driver.config import Cuda, DriverConfig
from tffarm_worker.toolchain.installation import configure_driver, driver_files, install_driver
from tffarm_worker.toolchain.protoc import prepare_protoc
from tffarm_worker.toolchain.shims.overlay import Shims
from tffarm_worker.toolchain.toolchain import prepare_toolchain
from tffarm_worker.toolchain.usr import native_sysroot

EVENTS = "compiler-events"
"""The file of the sandbox in which the compiler wrapper records what it did."""

_COMPILERS = (
    *("cc", "c++", "gcc", "g++", "clang", "clang++"),
    *(f"x86_64-{system}-{name}" for system in ("linux-gnu", "conda-linux-gnu") for name in ("cc", "c++", "gcc", "g++")),
)
_COMPILERS_FOLDER = "lib/tffarm"
_CMAKE_DEFAULTS = "share/tffarm.cmake"
# The first folder that has a name gives it. A loop, since `ln` would refuse a name that is taken.
_LINK_CONTENTS = """mkdir -p "$0" && for folder; do for path in "$folder"/*; do
  [ ! -e "$path" ] || [ -L "$0/${path##*/}" ] || [ -e "$0/${path##*/}" ] || printf '%s\\0' "$path"
done | xargs --null --no-run-if-empty ln --symbolic --target-directory="$0" || exit; done"""


@dataclass(frozen=True, kw_only=True)
class Compilers:
    """A machine that can compile, and what its compilers use."""

    machine: Machine
    shims: Shims
    cuda: CudaLibraries
    config: DriverConfig

    @property
    def library_dirs(self) -> list[str]:
        """The sandbox's folders with the libraries that the driver offers every link."""
        return list(self.config.library_dirs)

    def with_caches(self, context: BuildContext) -> AbstractContextManager[Event]:
        """Give them precompiled headers and the submitter's cached objects, for the length of a block."""
        return serving_caches(context, self.machine.shell, self.config, self.machine.programs / "python3")


def add_compilers(context: BuildContext, machine: Machine, job: MachineJob, tree: SourceTree) -> Compilers:
    """Put the compiler wrapper, protoc and the CUDA toolkit in the machine's /usr."""
    tools, shell = context.tools, machine.shell
    tools.require_pins(context.plan.toolchain, "command")
    release = context.release()
    toolchain = prepare_toolchain(tools, context.sandboxes, context.plan, release)
    cuda = prepare_cuda_libraries(tools, toolchain.cuda, job.cuda_libraries)
    shims = Shims(tools, toolchain, release, tree)
    config = configure_driver(tools, shell, release, shims.toolchain, cuda)
    if config.cuda and config.cuda.is_in_image:
        # The machine hides the image's own programs.
        config = replace(config, cuda=replace(config.cuda, programs=f"{config.cuda.home}/bin"))
    prefixes = [*map(tools.path, machine.packages), shell.usr / "local"]
    config = replace(
        config,
        include_dirs=[*config.include_dirs, *(f"{prefix}/include" for prefix in prefixes)],
        library_dirs=[*config.library_dirs, *(f"{prefix}/lib" for prefix in prefixes)],
        run_path=[*config.run_path, *(f"{prefix}/lib" for prefix in prefixes)],
    )
    layout = Layout(
        sources=str(shell.work / SOURCES),
        usr=str(shell.usr),
        tensorflow_headers=str(tools.path(release.include_dir)),
        events=str(shell.work / EVENTS),
    )
    wrapper_file = Path(entry_point.__file__)
    texts = driver_files(config, wrapper_file, wrapper_file.parent) | {LAYOUT_FILE: json.dumps(asdict(layout))}
    wrapper = install_driver(shell, texts, machine.programs / "python3", '"$0" "$@"')
    shell.copy_into({EVENTS: ""})

    files: dict[str, str | Link] = {_CMAKE_DEFAULTS: _cmake_defaults(tools, machine)}
    for name in (*_COMPILERS, *job.compiler_names):
        files |= {f"bin/{name}": wrapper, f"{_COMPILERS_FOLDER}/{name}": wrapper}
    files["bin/cpp"] = f'#!/bin/sh\nexec "{shell.usr}/bin/cc" -E -x c "$@"\n'
    # Python.h includes this header up to 3.8, and a conda sysroot leaves it to a package.
    files["local/include/crypt.h"] = Link(machine.programs.parent / "include/crypt.h")
    if protoc := prepare_protoc(tools, release):
        files[f"bin/{protoc.name}"] = Link(tools.path(protoc))
    if config.cuda:
        files |= _cuda_home(config.cuda, job, wrapper)
    shell.copy_into(files, layout.usr)
    if config.cuda:
        _link_toolkit(machine, layout, config.cuda, cuda)
    variables = _variables(tools, machine, layout, prefixes, has_cuda=bool(config.cuda))
    machine = replace(machine, variables={**machine.variables, **variables})
    return Compilers(machine=machine, shims=shims, cuda=cuda, config=config)


def _cmake_defaults(tools: BuildTools, machine: Machine) -> str:
    """Return a toolchain file. Without it, CMake would find the Python and the libraries of its own prefix."""
    python = machine.python
    headers = next(python.prefix.glob(f"include/python{python.version}*"))
    for_find_python_libs = {"PYTHON_INCLUDE_DIR": headers, "PYTHON_LIBRARY": python.library}
    lines = [f'set({name} "{tools.path(path)}" CACHE PATH "")' for name, path in for_find_python_libs.items() if path]
    return "\n".join([f'list(APPEND CMAKE_SYSTEM_IGNORE_PREFIX_PATH "{machine.programs.parent}")', *lines, ""])


def _cuda_home(cuda: Cuda, job: MachineJob, wrapper: str) -> dict[str, str | Link]:
    return {
        "bin/nvcc": Link("../local/cuda/bin/nvcc"),
        "local/cuda/bin/nvcc": wrapper,
        "local/cuda/version.txt": f"CUDA Version {cuda.version}.0\n",
        "local/cuda/nvvm": Link(f"{cuda.home}/nvvm"),
        "local/cuda/lib": Link("lib64"),
        "local/cuda/targets/x86_64-linux": Link(".."),
        **{f"local/cuda-{version}": Link("cuda") for version in (cuda.version, *job.cuda_versions)},
    }


def _link_toolkit(machine: Machine, layout: Layout, cuda: Cuda, libraries: CudaLibraries) -> None:
    """Join the toolkit and its libraries, which each have a prefix of their own, as NVIDIA's installer would."""
    home = layout.cuda_home
    contents = {
        f"{home}/bin": [cuda.programs],
        f"{home}/include": [f"{cuda.home}/include", *libraries.include_dirs],
        f"{home}/lib64/stubs": [libraries.stubs_dir] if libraries.stubs_dir else [],
        f"{home}/lib64": libraries.library_dirs,
    }
    if cuda.is_in_image:
        contents[f"{IMAGE_TOOLKIT}/bin"] = [f"{home}/bin"]
    for destination, folders in contents.items():
        script = ["bash", "-c", _LINK_CONTENTS, destination, *folders]
        machine.shell.run_checked(["env", f"PATH={machine.own_search_path}", *script])


def _variables(
    tools: BuildTools, machine: Machine, layout: Layout, prefixes: list[PurePosixPath], *, has_cuda: bool
) -> dict[str, str]:
    cuda = dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), layout.cuda_home) if has_cuda else {}
    # No package may replace the compilers.
    first = [f"{layout.usr}/{_COMPILERS_FOLDER}", *([f"{layout.cuda_home}/bin"] if has_cuda else [])]
    return cuda | {
        "PATH": ":".join([*first, machine.variables["PATH"]]),
        "CC": "gcc",
        "CXX": "g++",
        # make goes on after an error, so that one build shows those of every file.
        "MAKEFLAGS": "-k",
        "CMAKE_TOOLCHAIN_FILE": f"{layout.usr}/{_CMAKE_DEFAULTS}",
        "CMAKE_PREFIX_PATH": ":".join(map(str, prefixes)),
        "CMAKE_LIBRARY_PATH": f"{tools.path(native_sysroot(tools))}/usr/lib64",
        "PKG_CONFIG_PATH": ":".join(f"{prefix}/{name}/pkgconfig" for prefix in prefixes for name in ("lib", "share")),
    }

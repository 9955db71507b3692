"""Making a sandbox look like the machine that a project's build files were written for."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

from tffarm.disk.tar import Link
from tffarm.farm.planning.command import PROGRAMS, CommandJob
from tffarm.platforms import Platform
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.command.wrapper import entry_point
from tffarm_worker.command.wrapper.layout import LAYOUT_FILE, Layout
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.clang import prepare_target_libraries
from tffarm_worker.toolchain.cuda import CudaLibraries
from tffarm_worker.toolchain.driver.config import Cuda, DriverConfig
from tffarm_worker.toolchain.installation import driver_files, install_driver
from tffarm_worker.toolchain.protoc import prepare_protoc
from tffarm_worker.toolchain.python import InstalledPython, install_python, make_virtual_environment

_COMPILERS = (
    *("cc", "c++", "gcc", "g++", "clang", "clang++"),
    *(f"x86_64-{system}-{name}" for system in ("linux-gnu", "conda-linux-gnu") for name in ("cc", "c++", "gcc", "g++")),
)
_COMPILERS_FOLDER = "lib/tffarm"
_CMAKE_DEFAULTS = "share/tffarm.cmake"
_EVENTS = "compiler-events"
_BINUTILS_PREFIX = "x86_64-conda-linux-gnu-"
_RUNTIMES = ("libstdc++.so.6", "libgcc_s.so.1")
# The first folder that has a name gives it. A loop, since `ln` would refuse a name that is taken.
_LINK_CONTENTS = """mkdir -p "$0" && for folder; do for path in "$folder"/*; do
  [ ! -e "$path" ] || [ -L "$0/${path##*/}" ] || [ -e "$0/${path##*/}" ] || printf '%s\\0' "$path"
done | xargs --null --no-run-if-empty ln --symbolic --target-directory="$0" || exit; done"""


@dataclass(frozen=True, kw_only=True)
class Programs:
    """What a command needs in the tools folder besides the toolchain. Its paths are this machine's."""

    prefix: Path
    python: InstalledPython
    protoc: Path | None
    packages: list[Path]
    """The prefix of the request's `packages`, if it has any."""


@dataclass(frozen=True, kw_only=True)
class Machine:
    """A sandbox that is ready for the command. Its paths are the sandbox's."""

    layout: Layout
    variables: dict[str, str]
    library_dirs: list[str]
    """The folders with the libraries that the driver offers every link."""
    programs: PurePosixPath
    """The folder of the farm's own programs, which the command cannot replace."""

    @property
    def own_search_path(self) -> str:
        return f"{self.programs}:/bin"


def install_programs(tools: BuildTools, sandboxes: Sandboxes, job: CommandJob, release: UnpackedRelease) -> Programs:
    return Programs(
        prefix=tools.packages(PROGRAMS),
        python=install_python(tools, sandboxes, job.environment),
        protoc=prepare_protoc(tools, release),
        packages=[tools.packages(job.packages)] if job.packages else [],
    )


def set_up_machine(
    tools: BuildTools,
    shell: Shell,
    job: CommandJob,
    programs: Programs,
    release: UnpackedRelease,
    config: DriverConfig,
    cuda: CudaLibraries,
) -> Machine:
    """Fill the sandbox's /usr with the compiler wrapper, Python, the usual programs and the CUDA toolkit."""
    layout = Layout(
        sources=str(shell.work / SOURCES),
        usr=str(shell.usr),
        tensorflow_headers=str(tools.path(release.include_dir)),
        events=str(shell.work / _EVENTS),
    )
    prefixes = [*map(tools.path, programs.packages), shell.usr / "local"]
    config = replace(
        config,
        include_dirs=[*config.include_dirs, *(f"{prefix}/include" for prefix in prefixes)],
        library_dirs=[*config.library_dirs, *(f"{prefix}/lib" for prefix in prefixes)],
        run_path=[*config.run_path, *(f"{prefix}/lib" for prefix in prefixes)],
    )
    own_bin = tools.path(programs.prefix) / "bin"
    wrapper_file = Path(entry_point.__file__)
    texts = driver_files(config, wrapper_file, wrapper_file.parent) | {LAYOUT_FILE: json.dumps(asdict(layout))}
    wrapper = install_driver(shell, texts, own_bin / "python3", '"$0" "$@"')
    shell.copy_into({_EVENTS: ""})
    python_bin = make_virtual_environment(tools, shell, programs.python, programs.packages)

    files = _usual_programs(tools, programs) | _python_programs(python_bin, programs.python.version)
    for name in (*_COMPILERS, *job.compiler_names):
        files |= {f"bin/{name}": wrapper, f"{_COMPILERS_FOLDER}/{name}": wrapper}
    files[_CMAKE_DEFAULTS] = _cmake_defaults(tools, programs)
    files["bin/cpp"] = f'#!/bin/sh\nexec "{shell.usr}/bin/cc" -E -x c "$@"\n'
    if config.cuda:
        files |= _cuda_home(config.cuda, job, wrapper)
    shell.copy_into(files, layout.usr)
    machine = Machine(
        layout=layout,
        variables=_variables(tools, layout, prefixes, python_bin, config),
        library_dirs=list(config.library_dirs),
        programs=own_bin,
    )
    if config.cuda:
        _link_toolkit(shell, machine, config.cuda, cuda)
    return machine


def _usual_programs(tools: BuildTools, programs: Programs) -> dict[str, str | Link]:
    root = tools.packages("cpu/root")
    paths = [*(root / "bin").iterdir(), *(programs.prefix / "bin").iterdir(), *filter(None, [programs.protoc])]
    # Without it, `make -j$(getconf _NPROCESSORS_ONLN)` would start every compiler at once.
    paths.append(_sysroot(tools) / "usr/bin/getconf")
    files: dict[str, str | Link] = {
        f"bin/{path.name.removeprefix(_BINUTILS_PREFIX)}": Link(tools.path(path))
        for path in paths
        # That Python is the wrapper's, and has no TensorFlow.
        if not path.name.startswith(("python", "pydoc", "idle", "2to3"))
    }
    files |= {"bin/sh": Link("bash"), "bin/gmake": Link("make")}
    return files | {f"lib64/{name}": Link(tools.path(root / "lib" / name)) for name in _RUNTIMES}


def _sysroot(tools: BuildTools) -> Path:
    platform = Platform.LINUX_X86_64
    return prepare_target_libraries(tools, platform) / platform.traits.triple / "sysroot"


def _python_programs(python_bin: PurePosixPath, version: str) -> dict[str, str]:
    # Python finds its virtual environment beside the path that it is started by, so a link will not do.
    python = f'#!/bin/sh\nexec "{python_bin}/python" "$@"\n'
    return {f"{folder}/python{ending}": python for folder in ("bin", "local/bin") for ending in ("", "3", version)}


def _cmake_defaults(tools: BuildTools, programs: Programs) -> str:
    """Return a toolchain file. Without it, CMake would find the Python and the libraries of its own prefix."""
    python = programs.python
    headers = next(python.prefix.glob(f"include/python{python.version}*"))
    for_find_python_libs = {"PYTHON_INCLUDE_DIR": headers, "PYTHON_LIBRARY": python.library}
    lines = [f'set({name} "{tools.path(path)}" CACHE PATH "")' for name, path in for_find_python_libs.items() if path]
    return "\n".join([f'list(APPEND CMAKE_SYSTEM_IGNORE_PREFIX_PATH "{tools.path(programs.prefix)}")', *lines, ""])


def _cuda_home(cuda: Cuda, job: CommandJob, wrapper: str) -> dict[str, str | Link]:
    return {
        "bin/nvcc": Link("../local/cuda/bin/nvcc"),
        "local/cuda/bin/nvcc": wrapper,
        "local/cuda/version.txt": f"CUDA Version {cuda.version}.0\n",
        "local/cuda/nvvm": Link(f"{cuda.home}/nvvm"),
        "local/cuda/lib": Link("lib64"),
        "local/cuda/targets/x86_64-linux": Link(".."),
        **{f"local/cuda-{version}": Link("cuda") for version in (cuda.version, *job.cuda_versions)},
    }


def _link_toolkit(shell: Shell, machine: Machine, cuda: Cuda, libraries: CudaLibraries) -> None:
    """Join the toolkit and its libraries, which each have a prefix of their own, as NVIDIA's installer would."""
    contents = {
        "bin": [cuda.programs],
        "include": [f"{cuda.home}/include", *libraries.include_dirs],
        "lib64/stubs": [libraries.stubs_dir] if libraries.stubs_dir else [],
        "lib64": libraries.library_dirs,
    }
    for name, folders in contents.items():
        script = ["bash", "-c", _LINK_CONTENTS, f"{machine.layout.cuda_home}/{name}", *folders]
        shell.run_checked(["env", f"PATH={machine.own_search_path}", *script])


def _variables(
    tools: BuildTools, layout: Layout, prefixes: list[PurePosixPath], python_bin: PurePosixPath, config: DriverConfig
) -> dict[str, str]:
    cuda = dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), layout.cuda_home) if config.cuda else {}
    # A package may replace any program but the compilers and Python.
    first = [f"{layout.usr}/{_COMPILERS_FOLDER}", python_bin, *([f"{layout.cuda_home}/bin"] if cuda else [])]
    folders = [*first, *(prefix / "bin" for prefix in prefixes), f"{layout.usr}/bin", "/bin"]
    return cuda | {
        "PATH": ":".join(map(str, folders)),
        "CC": "gcc",
        "CXX": "g++",
        # make goes on after an error, so that one build shows those of every file.
        "MAKEFLAGS": "-k",
        "VIRTUAL_ENV": str(python_bin.parent),
        "CMAKE_TOOLCHAIN_FILE": f"{layout.usr}/{_CMAKE_DEFAULTS}",
        "CMAKE_PREFIX_PATH": ":".join(map(str, prefixes)),
        "CMAKE_LIBRARY_PATH": f"{tools.path(_sysroot(tools))}/usr/lib64",
        "PKG_CONFIG_PATH": ":".join(f"{prefix}/{name}/pkgconfig" for prefix in prefixes for name in ("lib", "share")),
        "PIP_NO_INDEX": "1",
        # pip reads this variable as the value of `build_isolation`.
        "PIP_NO_BUILD_ISOLATION": "0",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }

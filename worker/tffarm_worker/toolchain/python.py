"""Installing a Python environment in the tools folder, and giving a sandbox a virtual environment of links to it.

Each wheel is one entry of the tools folder, which all environments of that Python share.
"""

import shlex
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from tffarm.disk.tar import Link
from tffarm.results import FailureKind
from tffarm.targets.environments import Environment, is_tensorflow
from tffarm.targets.wheel import Wheel
from tffarm_worker.context.failures import failed
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.bytecode import BytecodeCompiler
from tffarm_worker.toolchain.emulator import Emulator, prepare_emulator
from tffarm_worker.toolchain.wheel_links import wheel_links
from tffarm_worker.toolchain.wheels import SHEBANG, InstalledWheel, install_upload, install_wheel, site_packages

_FOLDER = "python"
_WHEELS_AT_ONCE = 4
_MAX_ENVIRONMENT_BYTES = 20 << 30
_MAX_SCRIPT_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class InstalledPython:
    """An environment in the tools folder. Its paths are this machine's."""

    version: str
    prefix: Path
    """The interpreter's conda prefix."""
    wheels: Sequence[InstalledWheel]
    emulator: Emulator | None

    @property
    def program(self) -> Path:
        return self.prefix / f"bin/python{self.version}"

    @property
    def library(self) -> Path | None:
        """The interpreter as a shared library, which defines what an extension module needs."""
        return next(self.prefix.glob(f"lib/libpython{self.version}*.so.1.0"), None)


def install_python(tools: BuildTools, sandboxes: Sandboxes, environment: Environment) -> InstalledPython:
    version, emulation = environment.python, environment.emulation
    prefix = tools.packages(environment.interpreter)
    tools.journal.note_input(environment.label, environment.digest)
    native = tools.packages(emulation.native_interpreter) if emulation else prefix
    with BytecodeCompiler(tools, sandboxes, native / f"bin/python{version}", version) as compiler:
        wheels = _install_wheels(tools, compiler, environment)
    emulator = prepare_emulator(tools, emulation.platform) if emulation else None
    return InstalledPython(version=version, prefix=prefix, wheels=wheels, emulator=emulator)


def make_virtual_environment(
    tools: BuildTools, shell: Shell, python: InstalledPython, prefixes: Sequence[Path] = ()
) -> PurePosixPath:
    """Make a virtual environment that the sandbox can install into, and return its `bin`.

    It links to the shared packages, and can also import those of the conda `prefixes`. If it is for another processor,
    its programs start the emulator themselves.
    """
    site, program = site_packages(python.version), tools.path(python.program)
    own_bin = shell.work / _FOLDER / "bin"
    files: dict[str, str | Link] = {}
    for name, path in wheel_links(python.wheels, site).items():
        script = _script_body(path) if name.startswith("bin/") else None
        files[name] = Link(tools.path(path)) if script is None else f"#!{own_bin}/python\n{script}"
    files["pyvenv.cfg"] = f"home = {program.parent}\ninclude-system-site-packages = false\n"
    files[f"{site}/conda.pth"] = "".join(f"{tools.path(prefix / site)}\n" for prefix in (python.prefix, *prefixes))
    for name in ("python", "python3", f"python{python.version}"):
        files[f"bin/{name}"] = _launcher(tools, python, own_bin / name)
        files[f"bin/{name}-config"] = f'#!/bin/sh\nexec "{program}-config" "$@"\n'
    shell.copy_into(files, _FOLDER)
    return own_bin


def _install_wheels(tools: BuildTools, compiler: BytecodeCompiler, environment: Environment) -> list[InstalledWheel]:
    python, progress = environment.python, tools.journal.progress

    def make(wheel: Wheel, folder: Path) -> None:
        if wheel.is_upload:
            installed = install_upload(tools, wheel, folder, python)
        else:
            file = folder / wheel.filename
            if wheel.is_built:
                with tools.open_blob(wheel.sha256) as blob, file.open("wb") as copy:
                    shutil.copyfileobj(blob, copy)
            else:
                tools.index.download(wheel, file, progress)
            installed = install_wheel(file, folder, python)
            file.unlink()
        compiler.compile(installed.prefix / site_packages(python), wheel.label)

    def install(wheel: Wheel) -> InstalledWheel:
        name = f"python-{python}/{wheel.label}"
        return InstalledWheel.read(tools.folder.ensure(name, partial(make, wheel), progress, evictable=True))

    # TensorFlow takes longest, so it starts first.
    ordered = sorted(environment.wheels, key=lambda wheel: not is_tensorflow(wheel.distribution))
    installed: dict[Wheel, InstalledWheel] = {}
    pool = ThreadPoolExecutor(_WHEELS_AT_ONCE)
    try:
        for wheel, one in zip(ordered, pool.map(install, ordered), strict=True):
            installed[wheel] = one
            if sum(each.manifest.size for each in installed.values()) > _MAX_ENVIRONMENT_BYTES:
                limit = f"{_MAX_ENVIRONMENT_BYTES:,} bytes"
                raise failed(FailureKind.DEPENDENCY, f"The wheels of the Python environment pass the limit of {limit}.")
    finally:
        pool.shutdown(cancel_futures=True)
    return [installed[wheel] for wheel in environment.wheels]


def _script_body(path: Path) -> str | None:
    """Return a Python script without its first line, or None for any other program."""
    with path.open("rb") as file:
        if file.read(len(SHEBANG)) != SHEBANG or path.stat().st_size > _MAX_SCRIPT_BYTES:
            return None
        return file.read().decode(errors="replace")


def _launcher(tools: BuildTools, python: InstalledPython, own_path: PurePosixPath) -> str | Link:
    program = tools.path(python.program)
    if not python.emulator:
        return Link(program)
    # Python takes `sys.executable` from argv[0], so its subprocesses come through here too.
    emulator = shlex.join([*python.emulator.command, "-0", str(own_path)])
    libraries = f'"LD_LIBRARY_PATH={tools.path(python.prefix)}/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
    return f'#!/bin/sh\nexec {emulator} -E {libraries} "{program}" "$@"\n'

"""Installing a Python environment in the tools folder, and giving a sandbox a virtual environment on top of it.

The worker only unpacks wheels. It never runs the environment's Python, or any code of its packages.
"""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.sources import WheelContentElement, WheelFile

from tffarm.disk.tar import Link
from tffarm.results import FailureKind
from tffarm.targets.environments import Environment
from tffarm.targets.wheel import Wheel
from tffarm_worker.context.failures import failed
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools

_FOLDER = "python"
_SITE = "site-packages"
_ANY_PYTHON = "python"
# A sandbox cannot write beside the sources, so without this each `import tensorflow` would compile them all again.
_COMPILE_WHAT_IS_IMPORTED = """\
import importlib, importlib.util, os, py_compile, site, sys
folder = sys.argv[1]
site.addsitedir(folder)
for name in ("tensorflow", "setuptools"):
    try:
        importlib.import_module(name)
    except Exception as error:
        print("warning: import %s fails: %r" % (name, error), file=sys.stderr)
for module in list(sys.modules.values()):
    source = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, type(sys)) else None
    if source and source.startswith(folder + "/") and source.endswith(".py"):
        name = os.path.relpath(importlib.util.cache_from_source(source), folder)
        if py_compile.compile(source, "bytecode/" + name):
            print(name)
"""


@dataclass(frozen=True, kw_only=True)
class InstalledPython:
    """An environment in the tools folder. Its paths are this machine's."""

    version: str
    prefix: Path
    """The interpreter's conda prefix."""
    wheels: Path
    """The folder with `site-packages` and the wheels' `bin`."""

    @property
    def program(self) -> Path:
        return self.prefix / f"bin/python{self.version}"

    @property
    def library(self) -> Path | None:
        """The interpreter as a shared library, which defines what an extension module needs."""
        return next(self.prefix.glob(f"lib/libpython{self.version}*.so.1.0"), None)


def install_python(tools: BuildTools, sandboxes: Sandboxes, environment: Environment) -> InstalledPython:
    prefix = tools.packages(environment.interpreter)
    tools.journal.note_input(environment.label, environment.digest)

    def installed(folder: Path) -> InstalledPython:
        return InstalledPython(version=environment.python, prefix=prefix, wheels=folder)

    def make(folder: Path) -> None:
        tools.journal.progress(f"Installing {len(environment.wheels)} wheels for Python {environment.python}")
        for wheel in environment.wheels:
            _install_wheel(tools, wheel, folder)
        _restore_old_paths(folder / _SITE / "tensorflow")
        _add_bytecode(tools, sandboxes, installed(folder))

    name = f"environments/{environment.label}"
    return installed(tools.folder.ensure(name, make, tools.journal.progress, evictable=True))


def make_virtual_environment(
    tools: BuildTools, shell: Shell, python: InstalledPython, prefixes: Sequence[Path] = ()
) -> PurePosixPath:
    """Make a virtual environment that the sandbox can install into, and return its `bin`.

    It links to the shared packages, and can also import those of the conda `prefixes`.
    """
    site, program = f"lib/python{python.version}/{_SITE}", tools.path(python.program)
    own_bin = shell.work / _FOLDER / "bin"
    others = [tools.path(prefix / site) for prefix in (python.prefix, *prefixes)]
    files: dict[str, str | Link] = {
        "pyvenv.cfg": f"home = {program.parent}\ninclude-system-site-packages = false\n",
        f"{site}/conda.pth": "".join(f"{folder}\n" for folder in others),
    }
    files |= {f"{site}/{path.name}": Link(tools.path(path)) for path in (python.wheels / _SITE).iterdir()}
    for path in (python.wheels / "bin").iterdir():
        first_line, _, rest = path.read_text("utf-8", "replace").partition("\n")
        is_script = first_line == f"#!{_ANY_PYTHON}"
        files[f"bin/{path.name}"] = f"#!{own_bin}/python\n{rest}" if is_script else Link(tools.path(path))
    files |= {f"bin/python{ending}": Link(program) for ending in ("", "3", python.version)}
    configure = f'#!/bin/sh\nexec "{program}-config" "$@"\n'
    files |= {f"bin/python{ending}-config": configure for ending in ("", "3", python.version)}
    shell.copy_into(files, _FOLDER)
    return own_bin


class _WheelWithoutBytecode(WheelFile):
    """A wheel without the stray bytecode that some have, of which `installer` would warn."""

    def get_contents(self) -> Iterator[WheelContentElement]:
        return (element for element in super().get_contents() if "__pycache__" not in element[0][0])


def _install_wheel(tools: BuildTools, wheel: Wheel, folder: Path) -> None:
    schemes = {"purelib": _SITE, "platlib": _SITE, "scripts": "bin", "headers": "include", "data": "data"}
    destination = SchemeDictionaryDestination(
        {scheme: str(folder / name) for scheme, name in schemes.items()},
        interpreter=_ANY_PYTHON,
        script_kind="posix",
        # Old releases and their dependencies share files, as pip lets them.
        overwrite_existing=True,
    )
    file = folder / wheel.filename
    tools.index.download(wheel, file, tools.journal.progress)
    try:
        with _WheelWithoutBytecode.open(file) as source:
            installer.install(source, destination, {"INSTALLER": b"tffarm\n"})
    except (InstallerError, BadZipFile, ValueError) as error:
        raise failed(FailureKind.DEPENDENCY, f"{wheel.filename} cannot be installed: {error}") from error
    file.unlink()


def _restore_old_paths(package: Path) -> None:
    """Make the two paths that old build files look for before they go on, and that newer wheels lack."""
    if (package / "include").is_dir():
        (package / "include/external/nsync/public").mkdir(parents=True, exist_ok=True)
    plain = package / "libtensorflow_framework.so"
    versioned = next(package.glob(f"{plain.name}.?"), None)
    if versioned and not plain.exists():
        plain.symlink_to(versioned.name)


def _add_bytecode(tools: BuildTools, sandboxes: Sandboxes, python: InstalledPython) -> None:
    site = python.wheels / _SITE
    settings = [f"LD_LIBRARY_PATH={tools.path(tools.packages('cpu/root'))}/lib", "TF_CPP_MIN_LOG_LEVEL=3"]
    command = [str(tools.path(python.program)), "-IB", "-W", "ignore", "-", str(tools.path(site))]
    with sandboxes.shell() as shell:
        # With this variable, every import would compare a digest of the source and not its time.
        argv = ["env", "-u", "SOURCE_DATE_EPOCH", *settings, *command]
        listed = shell.read(argv, stdin=_COMPILE_WHAT_IS_IMPORTED.encode()).decode(errors="replace").splitlines()
        names = [name for name in map(posixpath.normpath, listed) if _is_bytecode_inside(name)]
        shell.copy_out({f"bytecode/{name}": site / name for name in names})


def _is_bytecode_inside(name: str) -> bool:
    return name.endswith(".pyc") and not name.startswith(("/", ".."))

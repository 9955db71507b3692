"""Making a sandbox look like a Linux machine with the usual programs, and a Python that has TensorFlow."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from tffarm.farm.planning.machine import PROGRAMS
from tffarm.targets.environments import Environment
from tffarm.targets.packages import PackageSet
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.shell import SOURCES, Outcome, Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.python import InstalledPython, install_python, make_virtual_environment
from tffarm_worker.toolchain.usr import usual_files

_VARIABLES = {
    "LANG": "C.UTF-8",
    "PIP_NO_INDEX": "1",
    # pip reads this variable as the value of `build_isolation`.
    "PIP_NO_BUILD_ISOLATION": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PYTHONHASHSEED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


@dataclass(frozen=True, kw_only=True)
class Machine:
    """A sandbox that is ready for a project's scripts."""

    shell: Shell
    variables: Mapping[str, str]
    python: InstalledPython
    python_bin: PurePosixPath
    """The sandbox's path of the virtual environment's programs."""
    programs: PurePosixPath
    """That of the farm's own programs, which the project cannot replace."""
    packages: Sequence[Path]
    """The worker's path of the prefix of the request's `packages`, if it has any."""
    own_search_path: str
    """A PATH of the farm's own programs. An image's /bin may lack some, such as `od`."""

    def run(self, argv: Sequence[str | PurePosixPath], *, cwd: str = SOURCES, **variables: str) -> Outcome:
        """Run a command as the project would, by default at the top of its tree."""
        return self.shell.run(argv, cwd=cwd, env={**self.variables, **variables})

    def read(self, argv: Sequence[str], *, cwd: str = SOURCES, stdin: bytes = b"") -> bytes:
        """Return the standard output of one of the farm's own programs."""
        return self.shell.read(["env", f"PATH={self.own_search_path}", *argv], cwd=cwd, stdin=stdin)


@contextmanager
def open_machine(
    tools: BuildTools,
    sandboxes: Sandboxes,
    environment: Environment,
    packages: PackageSet | None = None,
    *,
    gpus: str | None = None,
) -> Iterator[Machine]:
    """Install what a machine needs, open a sandbox, and fill its /usr."""
    programs, python = tools.packages(PROGRAMS), install_python(tools, sandboxes, environment)
    prefixes = [tools.packages(packages)] if packages else []
    with sandboxes.shell(replace(sandboxes.default_spec, has_empty_usr=True, gpus=gpus)) as shell:
        python_bin = make_virtual_environment(tools, shell, python, prefixes)
        shell.copy_into(usual_files(tools, programs) | _python_programs(python_bin, python.version), str(shell.usr))
        # A package may replace any program but Python.
        folders = [
            python_bin,
            *(tools.path(one) / "bin" for one in prefixes),
            shell.usr / "local/bin",
            shell.usr / "bin",
            "/bin",
        ]
        yield Machine(
            shell=shell,
            variables=_VARIABLES | {"PATH": ":".join(map(str, folders)), "VIRTUAL_ENV": str(python_bin.parent)},
            python=python,
            python_bin=python_bin,
            programs=tools.path(programs) / "bin",
            packages=prefixes,
            own_search_path=f"{tools.path(programs)}/bin:{tools.path(tools.packages('cpu/root'))}/bin:/bin",
        )


def _python_programs(python_bin: PurePosixPath, version: str) -> dict[str, str]:
    # Python finds its virtual environment beside the path that it is started by, so a link will not do.
    python = f'#!/bin/sh\nexec "{python_bin}/python" "$@"\n'
    return {f"{folder}/python{ending}": python for folder in ("bin", "local/bin") for ending in ("", "3", version)}

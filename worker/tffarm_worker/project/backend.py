"""Building a project's wheel by its own PEP 517 backend."""

import json
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from tffarm.farm.planning.package import PackageJob
from tffarm.results import FailureKind
from tffarm.sources.tree import SourceTree
from tffarm_worker.command.machine import Machine
from tffarm_worker.command.session import CommandRun, require_nothing_hidden, run_command, warn_of_ignored_failures
from tffarm_worker.command.stubs import noticing_stubs
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed
from tffarm_worker.project import backend_hooks
from tffarm_worker.project.requirements import applicable
from tffarm_worker.toolchain.python import install_python, make_virtual_environment

_Value = TypeVar("_Value")

_FOLDER = "backend"
_HOOKS = "tffarm_hooks.py"
_NOT_LOADED = re.compile(r"([\w.+-]{1,255}): cannot open shared object file")
_EARLIEST_TIME_IN_A_ZIP = 315_532_800


class LibraryNeededError(Exception):
    """The backend loads a library that is not built yet, as a setup.py does that imports its package."""


class Backend:
    """A package's backend, on a machine that has its sources."""

    def __init__(
        self, context: BuildContext, machine: Machine, job: PackageJob, tree: SourceTree, unbuilt: Sequence[str]
    ) -> None:
        """`unbuilt` has the paths of the op libraries that the project loads, if the farm has built none yet."""
        self._unbuilt = {posixpath.basename(path) for path in unbuilt}
        self._context = context
        self._machine = machine
        self._job = job
        self._tree = tree
        self._folder = machine.shell.work / _FOLDER
        files: dict[str, Path | str] = {
            _HOOKS: Path(backend_hooks.__file__),
            "submitted.json": json.dumps(tree.files()),
        }
        machine.shell.copy_into(files | {"wheels/.keep": ""}, _FOLDER)

    def install_requirements(self) -> None:
        """Install what the backend asks for once it runs, such as a setup.py's `setup_requires`."""
        context, machine, job = self._context, self._machine, self._job
        self._call("get_requires_for_build_wheel")
        wanted = applicable(self._result(list[str]), "The package's backend")
        if not wanted:
            return
        environment = context.catalog.environment(job.backend_spec.with_requirements(wanted))
        if environment != job.environment:
            python = install_python(context.tools, context.sandboxes, environment)
            machine.read(["rm", "-r", str(machine.python_bin.parent)])
            make_virtual_environment(context.tools, machine.shell, python, machine.packages)

    def build_wheel(self, destination: Path) -> CommandRun:
        """Build the wheel, and copy it out of the sandbox."""
        run = self._call("build_wheel")
        warn_of_ignored_failures(run, self._context.journal)
        self._machine.shell.copy_out({f"{_FOLDER}/wheels/{self._result(str)}": destination})
        return run

    def _call(self, hook: str) -> CommandRun:
        job, folder = self._job, self._folder
        variables = [f"SOURCE_DATE_EPOCH={_EARLIEST_TIME_IN_A_ZIP}"]
        if job.version:
            variables.append(f"SETUPTOOLS_SCM_PRETEND_VERSION={job.version}")
        hooks = ["python", f"{folder}/{_HOOKS}", job.build_system.backend, hook, f"{folder}/result", f"{folder}/wheels"]
        argv = ["env", *variables, *hooks, *job.build_system.backend_path]
        with noticing_stubs(self._machine, self._context.stubs, self._context.journal):
            run = run_command(self._machine, argv, self._context.plan.target, self._context.journal)
        if not run.outcome.succeeded:
            if self._unbuilt.intersection(_NOT_LOADED.findall(run.outcome.output)):
                raise LibraryNeededError
            raise run.error(f"The package's backend failed.{self._advice(run)}", self._tree)
        require_nothing_hidden(run, self._tree, "The package's backend")
        return run

    def _advice(self, run: CommandRun) -> str:
        platform = self._context.plan.target.platform
        if "setuptools-scm was unable to detect version" in run.outcome.output:
            return " It takes the version from Git, whose history the farm is not sent. Give it with --wheel-version."
        if not platform.traits.is_native:
            return f" For {platform} it has no compiler, so the libraries must be the farm's to build."
        return ""

    def _result(self, kind: type[_Value]) -> _Value:
        try:
            return TypeAdapter(kind).validate_json(self._machine.read(["cat", f"{self._folder}/result"]))
        except ValidationError as error:
            raise failed(FailureKind.COMPILE, "The package's backend gave no valid answer.") from error

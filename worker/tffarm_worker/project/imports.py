"""Proving that a project's wheel can be installed, and that the packages which hold its ops can be imported."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from tffarm.linkcheck.report import LinkCheck
from tffarm.model.wheels.libraries import is_op_library
from tffarm.results import Failure, FailureKind
from tffarm.targets.environments import EnvironmentSpec
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.packaging.project_wheel import ProjectWheel, installed_path
from tffarm_worker.project import failures
from tffarm_worker.project.installation import install_wheel, open_runtime, sanitizer_variables
from tffarm_worker.project.requirements import applicable

_IMPORT = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"
_ADD_A_MODULE = "Add its distribution to the package's dependencies, or its conda-forge package to `packages`."


def require_imports(
    context: BuildContext, spec: EnvironmentSpec, path: Path, reports: Mapping[str, LinkCheck], loaders: list[str]
) -> None:
    """Fail the build unless the wheel's modules import. `loaders` are its Python files that name a library."""
    journal, target = context.journal, context.plan.target
    with ProjectWheel.open(path) as wheel:
        spec = spec.with_requirements(applicable(wheel.requirements, "The package"))
        modules = _modules(wheel, [name for name, report in reports.items() if is_op_library(name, report)], loaders)
    with open_runtime(context, context.catalog.environment(spec), list(reports.values())) as machine:
        journal.failure_kind = FailureKind.LOAD
        site = install_wheel(context, machine, path)
        journal.progress(f"Importing {', '.join(modules)} on Python {spec.python}")
        argv = ["python", "-c", _IMPORT, *modules]
        outcome = machine.run(argv, cwd=str(machine.shell.usr), **sanitizer_variables(reports.values(), site))
    if not outcome.succeeded:
        summary = f"The package is built, but `import {', '.join(modules)}` {failures.ending(outcome)}."
        message = "\n".join([summary, *failures.quotation(outcome.output)])
        findings = list(failures.causes(outcome.output, target, _ADD_A_MODULE))
        raise BuildFailedError(Failure(kind=FailureKind.LOAD, message=message, findings=findings))


def _modules(wheel: ProjectWheel, libraries: list[str], loaders: list[str]) -> list[str]:
    """Name the modules that load the libraries, and the package nearest to each library."""
    folders = {posixpath.dirname(installed_path(name)) for name in wheel.python_files}
    paths = [installed_path(name).removesuffix(".py").removesuffix("/__init__") for name in loaders]
    for library in libraries:
        parts = installed_path(library).split("/")
        nearest_first = ("/".join(parts[:count]) for count in reversed(range(1, len(parts))))
        paths += [folder for folder in nearest_first if folder in folders][:1]
    names = {path.replace("/", ".") for path in paths if all(map(str.isidentifier, path.split("/")))}
    return sorted(names) or wheel.top_level_names

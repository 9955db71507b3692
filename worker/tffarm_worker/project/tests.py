"""Running a project's own tests, in a new sandbox, on artifacts that are already stored."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tffarm.disk.tar import Link
from tffarm.farm.planning.machine import MachineJob
from tffarm.linkcheck.report import LinkCheck, ProjectTest
from tffarm.model.expectations import find_expectations
from tffarm.model.plan import ProjectTestPlan
from tffarm.results import Failure, FailureKind, Target
from tffarm.sources.project_tests import is_test_file
from tffarm.sources.tree import SourceTree
from tffarm_worker.command.compilers import add_compilers
from tffarm_worker.command.machine import Machine
from tffarm_worker.command.made_files import restore_made_files
from tffarm_worker.command.sources import copy_sources
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import BuildFailedError, failed
from tffarm_worker.context.shell import SOURCES
from tffarm_worker.packaging.loader_wheel import pack_trial_wheel
from tffarm_worker.packaging.project_wheel import ProjectWheel, installed_path
from tffarm_worker.project import failures
from tffarm_worker.project.device import Device, device_with_gpu, device_without_gpu, find_gpu
from tffarm_worker.project.installation import install_wheel, open_runtime, sanitizer_variables
from tffarm_worker.project.placement import place_in_tree
from tffarm_worker.project.requirements import applicable
from tffarm_worker.project.wheel_layout import WheelLayout

_ADD_A_MODULE = "If it is none of the project's own, add its distribution to `test_requires`."


def run_tests(context: BuildContext, test: ProjectTestPlan, outputs: Sequence[OutputFile]) -> list[OutputFile]:
    """Return the artifacts among a stage's outputs, with the tests' outcome in their reports, or fail the build."""
    assert test.command
    journal, target = context.journal, context.plan.target
    if test.environment is None:
        not_run = ProjectTest(status="not-run", reason="a Linux worker cannot run macOS code", command=test.command)
        journal.progress(f"The tests do not run: {not_run.reason}.")
        return with_test(outputs, not_run)
    with ExitStack() as stack:
        with journal.step("prepare the tests", FailureKind.DEPENDENCY), context.sources() as tree:
            prepare = _with_own_wheel if context.plan.job.kind == "package" else _with_libraries
            machine, device, folder = stack.enter_context(prepare(context, test, tree, outputs))
        with journal.step("test", FailureKind.TEST), blaming_timeouts_on_the_tests():
            argv = ["bash", "-e", "-o", "pipefail", "-c", test.command]
            outcome = machine.run(argv, **device.variables, **sanitizer_variables(reports_of(outputs), folder))
    result = ProjectTest(
        status="passed",
        reason=device.caveat,
        command=test.command,
        python=test.environment.python,
        device=device.name,
    )
    if not outcome.succeeded:
        raise tests_failed(failures.ending(outcome), outcome.output, result, device, outputs, target)
    return with_test(outputs, result)


@contextmanager
def _with_libraries(
    context: BuildContext, test: ProjectTestPlan, tree: SourceTree, outputs: Sequence[OutputFile]
) -> Iterator[tuple[Machine, Device, PurePosixPath]]:
    """Yield a machine whose tree has the libraries where the project expects them, its device, and the tree's top."""
    assert test.environment
    job, placement = context.plan.job, place_in_tree(outputs, find_expectations(tree))
    with open_runtime(context, test.environment, reports_of(outputs), gpu=test.gpu) as machine:
        device = choose_device(context, test, machine, outputs)
        if isinstance(job, MachineJob):
            # `make test` may compile its test programs.
            machine = add_compilers(context, machine, job, tree).machine
        copy_sources(machine, tree, context.journal)
        restore_made_files(machine, outputs)
        files: dict[str, Path | Link] = {path: output.path for path, output in placement.items()}
        if test.loader:
            wheel, module = pack_trial_wheel(context, test.loader, outputs)
            site = install_wheel(context, machine, wheel)
            # Python would take a library of the module's name for an extension module, unless a folder has that name.
            shadows = (path.removesuffix(".so") for path in placement if posixpath.basename(path) == f"{module}.so")
            files |= {path: Link(site / module) for path in shadows if not tree.has_folder(path)}
        machine.shell.copy_into(files, SOURCES)
        yield machine, device, machine.shell.work / SOURCES


@contextmanager
def _with_own_wheel(
    context: BuildContext, test: ProjectTestPlan, tree: SourceTree, outputs: Sequence[OutputFile]
) -> Iterator[tuple[Machine, Device, PurePosixPath]]:
    """Yield a machine on which the project's wheel is installed, its device, and the folder that has it.

    The tree loses what the wheel ships, apart from tests, so that nothing in it can be imported in the wheel's place.
    """
    assert test.spec
    (output,) = outputs
    with ProjectWheel.open(output.path) as wheel:
        spec = test.spec.with_requirements(applicable(wheel.requirements, "The package"))
        shipped = WheelLayout(tree, wheel).members
    packages = {posixpath.dirname(path) for path, member in shipped.items() if "/" in installed_path(member)}
    for path, _ in tree.outline():
        is_module = path in shipped or (path.endswith(".py") and posixpath.dirname(path) in packages)
        if is_module and not is_test_file(path):
            tree.remove(path)
    with open_runtime(context, context.catalog.environment(spec), reports_of(outputs), gpu=test.gpu) as machine:
        device = choose_device(context, test, machine, outputs)
        copy_sources(machine, tree, context.journal)
        yield machine, device, install_wheel(context, machine, output.path)


def choose_device(
    context: BuildContext, test: ProjectTestPlan, machine: Machine, outputs: Sequence[OutputFile]
) -> Device:
    if not test.gpu:
        return device_without_gpu(context.plan.target)
    return device_with_gpu(find_gpu(machine), reports_of(outputs))


@contextmanager
def blaming_timeouts_on_the_tests() -> Iterator[None]:
    try:
        yield
    except BuildFailedError as error:
        if error.failure.kind != FailureKind.TIMEOUT:
            raise
        raise failed(FailureKind.TIMEOUT, f"The tests did not end. {error} The log shows how far they got.") from error


def tests_failed(
    ending: str, output: str, test: ProjectTest, device: Device, outputs: Sequence[OutputFile], target: Target
) -> BuildFailedError:
    summary = f"The tests {ending}."
    if target.cuda:
        summary += f" They had the GPU {device.name}." if device.is_gpu else f" They ran on the CPU: {device.caveat}."
    test = test.model_copy(update={"status": "failed", "reason": f"they {ending}"})
    report = next(iter(reports_of(with_test(outputs, test))), None)
    failure = Failure(
        kind=FailureKind.TEST,
        message="\n".join([summary, *failures.quotation(output)]),
        findings=list(failures.causes(output, target, _ADD_A_MODULE)),
        link_check=report and report.model_copy(update={"verdict": "fail"}),
    )
    return BuildFailedError(failure)


def reports_of(outputs: Sequence[OutputFile]) -> list[LinkCheck]:
    return [output.link_check for output in outputs if output.link_check]


def with_test(outputs: Sequence[OutputFile], test: ProjectTest) -> list[OutputFile]:
    return [
        replace(output, link_check=output.link_check.model_copy(update={"test": test}))
        for output in outputs
        if output.link_check
    ]

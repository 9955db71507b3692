"""Running a project's own tests, in a new sandbox, on artifacts that are already stored."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tffarm.farm.planning.machine import MachineJob
from tffarm.linkcheck.report import LinkCheck, ProjectTest
from tffarm.model.expectations import extension_suffix, find_expectations
from tffarm.model.plan import ProjectTestPlan
from tffarm.results import Failure, FailureKind, Target
from tffarm.sources.tree import SourceTree
from tffarm_worker.command.compilers import add_compilers
from tffarm_worker.command.findings import listed
from tffarm_worker.command.machine import Machine
from tffarm_worker.command.made_files import put_in_tree, restore_made_files
from tffarm_worker.command.sources import copy_sources
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import BuildFailedError, CommandStoppedError, failed
from tffarm_worker.context.shell import SOURCES
from tffarm_worker.packaging.loader_wheel import pack_trial_wheel
from tffarm_worker.packaging.project_wheel import ProjectWheel
from tffarm_worker.project import failures
from tffarm_worker.project.device import Device, device_with_gpu, device_without_gpu, find_gpu
from tffarm_worker.project.import_paths import (
    import_installed_first,
    is_test_module,
    link_to_installed,
    make_tree_importable,
    remove_shipped,
)
from tffarm_worker.project.installation import install_wheel, open_runtime, sanitizer_variables
from tffarm_worker.project.placement import place_in_tree, without_shadows
from tffarm_worker.project.requirements import applicable
from tffarm_worker.project.test_command import run_test_command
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
        with journal.step("test", FailureKind.TEST), quoting_stopped_tests():
            variables = {**device.variables, **sanitizer_variables(reports_of(outputs), folder)}
            outcome = run_test_command(machine, test.command, variables, reports_of(outputs))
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
    job = context.plan.job
    expectations = find_expectations(tree, extension_suffix(test.environment.python, context.plan.target.platform))
    placement = without_shadows(place_in_tree(outputs, expectations), tree, expectations)
    with open_runtime(context, test.environment, reports_of(outputs), gpu=test.gpu) as machine:
        device = choose_device(context, test, machine, outputs)
        if isinstance(job, MachineJob):
            # `make test` may compile its test programs.
            machine = add_compilers(context, machine, job, tree).machine
        copy_sources(machine, tree, context.journal)
        restore_made_files(machine, outputs)
        put_in_tree(machine, {path: output.path for path, output in placement.items()})
        context.journal.progress(f"The libraries are at {listed(sorted(placement))}.")
        make_tree_importable(machine)
        if test.loader:
            wheel, module = pack_trial_wheel(context, test.loader, outputs)
            install_wheel(context, machine, wheel)
            import_installed_first(machine, [module])
        before = _digests(machine, placement)
        yield machine, device, machine.shell.work / SOURCES
        if replaced := [row.partition("  ")[2] for row in before - _digests(machine, placement)]:
            context.journal.warn(failures.libraries_replaced(sorted(replaced)))


def _digests(machine: Machine, paths: Iterable[str]) -> set[str]:
    listing = machine.read(["xargs", "--null", "sha256sum", "--zero", "--"], stdin="\0".join(paths).encode())
    return set(filter(None, listing.decode(errors="replace").split("\0")))


@contextmanager
def _with_own_wheel(
    context: BuildContext, test: ProjectTestPlan, tree: SourceTree, outputs: Sequence[OutputFile]
) -> Iterator[tuple[Machine, Device, PurePosixPath]]:
    """Yield a machine on which the project's wheel is installed, its device, and the folder that has it."""
    assert test.spec
    (output,) = outputs
    with ProjectWheel.open(output.path) as wheel:
        if any(canonicalize_name(Requirement(text).name) == wheel.name for text in test.spec.requirements):
            message = f"`test_requires` names {wheel.name}, the package itself. List what its tests need instead."
            raise failed(FailureKind.DEPENDENCY, message)
        spec = test.spec.with_requirements(applicable(wheel.requirements, "The package"))
        packages = remove_shipped(tree, WheelLayout(tree, wheel).members)
        modules = [name for name in wheel.top_level_names if not is_test_module(name)]
    with open_runtime(context, context.catalog.environment(spec), reports_of(outputs), gpu=test.gpu) as machine:
        device = choose_device(context, test, machine, outputs)
        copy_sources(machine, tree, context.journal)
        site = install_wheel(context, machine, output.path)
        link_to_installed(machine, packages)
        import_installed_first(machine, modules)
        yield machine, device, site


def choose_device(
    context: BuildContext, test: ProjectTestPlan, machine: Machine, outputs: Sequence[OutputFile]
) -> Device:
    if not test.gpu:
        return device_without_gpu(context.plan.target)
    return device_with_gpu(find_gpu(machine), reports_of(outputs))


@contextmanager
def quoting_stopped_tests() -> Iterator[None]:
    try:
        yield
    except CommandStoppedError as error:
        kind = error.failure.kind
        summary = f"The tests {'did not end' if kind == FailureKind.TIMEOUT else 'were stopped'}. {error}"
        message = "\n".join([summary, *failures.quotation(error.output)])
        raise BuildFailedError(Failure(kind=kind, message=message)) from error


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

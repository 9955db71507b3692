"""Running a Bazel workspace's `tests` in a new sandbox, on what its stage has built and stored."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tffarm.farm.planning.bazel import BazelJob
from tffarm.linkcheck.report import ProjectTest
from tffarm.linkcheck.rules.wording import listing
from tffarm.model.plan import ProjectTestPlan
from tffarm.results import FailureKind
from tffarm_worker.bazel.disk_cache import cache_flag, restore_cache
from tffarm_worker.bazel.session import FailedTestsError
from tffarm_worker.bazel.workspace import Workspace
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import Shell
from tffarm_worker.project.device import Device, device_without_gpu
from tffarm_worker.project.installation import open_runtime, sanitizer_variables
from tffarm_worker.project.tests import choose_device, quoting_stopped_tests, reports_of, tests_failed
from tffarm_worker.toolchain.cuda import DRIVER_STUB

_ARTIFACTS = "artifacts"


def run_bazel_tests(
    context: BuildContext, job: BazelJob, test: ProjectTestPlan | None, outputs: Sequence[OutputFile]
) -> ProjectTest:
    """Return the report on tests that pass, or fail the build. `outputs` are those of the job as a stage."""
    journal = context.journal
    with ExitStack() as stack:
        with journal.step("prepare the tests", FailureKind.DEPENDENCY):
            workspace = Workspace(context, job, stack.enter_context(context.sources()))
            shell, device, variables = stack.enter_context(_open_sandbox(context, workspace, test, outputs))
            bazel = workspace.set_up(shell)
            restore_cache(shell, workspace.installation, outputs)
            if device.is_gpu:
                # The run path of what Bazel links leads here, and comes before the real driver.
                shell.run_checked(["rm", "-f", DRIVER_STUB])
        result = ProjectTest(
            status="passed",
            reason=device.caveat,
            command=shlex.join(["bazel", "test", *job.tests]),
            python=test.environment.python if test and test.environment else None,
            device=device.name,
        )
        # Unlike --action_env, this is no part of a compiler's command, so the cache still serves.
        flags = [f"--test_env={name}={value}" for name, value in variables.items()]
        with journal.step("test", FailureKind.TEST), quoting_stopped_tests():
            try:
                events = bazel.run("test", job.tests, cache_flag(shell), "--test_output=errors", *flags)
            except FailedTestsError as error:
                ending = f"failed in {listing(error.labels)}"
                raise tests_failed(ending, error.output, result, device, outputs, context.plan.target) from error
            if not events.passed_tests:
                raise failed(FailureKind.TEST, "Bazel has run none of the `tests`.", events.text)
    return result


@contextmanager
def _open_sandbox(
    context: BuildContext, workspace: Workspace, test: ProjectTestPlan | None, outputs: Sequence[OutputFile]
) -> Iterator[tuple[Shell, Device, dict[str, str]]]:
    """Yield a shell, its device and the tests' variables. It has TensorFlow's Python if the plan has one."""
    if not (test and test.environment):
        with workspace.open_shell() as shell:
            yield shell, device_without_gpu(context.plan.target), {}
        return
    with open_runtime(context, test.environment, reports_of(outputs), gpu=test.gpu) as machine:
        shell, device = machine.shell, choose_device(context, test, machine, outputs)
        sanitizers = sanitizer_variables(reports_of(outputs), shell.work / _ARTIFACTS)
        if sanitizers:
            shell.copy_into({output.name: output.path for output in outputs if output.link_check}, _ARTIFACTS)
        # Bazel's Python toolchain takes the first python3 that it finds.
        path = f"{machine.python_bin}:{workspace.installation.search_path}"
        yield shell, device, {**machine.variables, **device.variables, **sanitizers, "PATH": path}

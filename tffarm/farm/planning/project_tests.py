"""Planning a project's own tests, which follow a build of any kind that has sources."""

from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.bazel import may_test_with_python
from tffarm.farm.planning.catalog import Catalog
from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.pythons import environment_spec
from tffarm.farm.planning.requirements import expand_requirements
from tffarm.model.plan import Plan, ProjectTestPlan
from tffarm.model.wheel_request import WheelOptions
from tffarm.platforms import MACOS

_FIRST_WITH_CUDA_WHEELS = (2, 14)


def with_tests(context: PlanningContext, plan: Plan, loader: WheelOptions | None) -> Plan:
    """Return the plan with the request's tests, if it has any. `loader` describes a loader wheel to install."""
    request = context.request
    if request.test_command is None and not request.tests:
        return plan
    refusal = '`test_command` must be a line for the shell, such as "pytest".'
    command = None if request.test_command is None else shell_script(request.test_command, refusal)
    if context.platform.system is MACOS or not (command or _bazel_tests_need_python(context, plan)):
        test = ProjectTestPlan(command=command, spec=None, environment=None, loader=None)
    else:
        requirements = expand_requirements(request.test_requires or [], context.require_sources("A test").tree)
        spec = environment_spec(context).with_requirements(requirements)
        test = ProjectTestPlan(command=command, spec=spec, environment=context.catalog.environment(spec), loader=loader)
        test = _on_gpu(context.catalog, plan, test)
    return plan.model_copy(update={"test": test})


def _bazel_tests_need_python(context: PlanningContext, plan: Plan) -> bool:
    if context.request.test_requires:
        return True
    if context.request.against_build and not context.find_release().origin.filename:
        return False
    # It is TensorFlow that finds out whether a GPU can be used.
    has_gpu = plan.cuda is not None and context.catalog.has_gpu(plan.cuda.image)
    return has_gpu or may_test_with_python(context.require_sources("A test").tree)


def _on_gpu(catalog: Catalog, plan: Plan, test: ProjectTestPlan) -> ProjectTestPlan:
    """Give a CUDA build's tests a GPU, if a worker has one and the release's CUDA libraries come as wheels."""
    assert test.spec
    if not plan.cuda or Version(test.spec.tensorflow.version).release < _FIRST_WITH_CUDA_WHEELS:
        return test
    if not catalog.has_gpu(plan.cuda.image):
        return test
    spec = test.spec.with_requirements(["tensorflow[and-cuda]"])
    try:
        return test.model_copy(update={"spec": spec, "environment": catalog.environment(spec), "gpu": True})
    except InvalidInputError:
        # The extra of 2.15.0 names a TensorRT that has no wheel.
        return test


def shell_script(text: str | None, refusal: str) -> str:
    """Return a request's line or script as bash needs it, or refuse one that is blank or is no text."""
    if not text or not text.strip() or "\0" in text:
        raise InvalidInputError(refusal)
    return text.replace("\r\n", "\n")

"""Planning a project's own tests, which follow a build of any kind that has sources."""

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.pythons import environment_spec
from tffarm.model.plan import Plan, ProjectTestPlan
from tffarm.model.wheel_request import WheelOptions
from tffarm.platforms import MACOS


def with_tests(context: PlanningContext, plan: Plan, loader: WheelOptions | None) -> Plan:
    """Return the plan with the request's tests, if it has any. `loader` describes a loader wheel to install."""
    request = context.request
    if request.test_command is None:
        return plan
    command = shell_script(request.test_command, '`test_command` must be a line for the shell, such as "pytest".')
    if context.platform.system is MACOS:
        test = ProjectTestPlan(command=command, spec=None, environment=None, loader=None)
    else:
        spec = environment_spec(context).with_requirements(request.test_requires or [])
        test = ProjectTestPlan(command=command, spec=spec, environment=context.catalog.environment(spec), loader=loader)
    return plan.model_copy(update={"test": test})


def shell_script(text: str | None, refusal: str) -> str:
    """Return a request's line or script as bash needs it, or refuse one that is blank or is no text."""
    if not text or not text.strip() or "\0" in text:
        raise InvalidInputError(refusal)
    return text.replace("\r\n", "\n")

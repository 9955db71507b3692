"""Choosing the Python that runs a project's own build, its backend and its tests."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.context import PlanningContext
from tffarm.targets.environments import OLDEST_PYTHON, EnvironmentSpec
from tffarm.targets.wheel import Wheel


def choose_python(context: PlanningContext) -> str:
    """Return the request's `python`. The default is the release's oldest, which suits old projects best."""
    python = context.request.python or next(iter(_offered(context)), str(OLDEST_PYTHON))
    if Version(python) < OLDEST_PYTHON:
        raise InvalidInputError(f"The farm cannot run Python {python}. The oldest is {OLDEST_PYTHON}.")
    return python


def with_python(context: PlanningContext, python: str) -> PlanningContext:
    return replace(context, request=context.request.model_copy(update={"python": python}))


def with_accepted_python(context: PlanningContext, accepted: SpecifierSet) -> PlanningContext:
    """Name the oldest Python that a package accepts, if the request names none and the default will not do."""
    if context.request.python or _accepts(accepted, choose_python(context)):
        return context
    offered = _offered(context)
    python = next((one for one in offered if _accepts(accepted, one)), None)
    if python is None:
        raise InvalidInputError(
            f"The package requires Python {accepted}, and TensorFlow {context.request.tensorflow} is for "
            f"{', '.join(offered) or 'older ones'}."
        )
    return with_python(context, python)


def environment_spec(context: PlanningContext) -> EnvironmentSpec:
    """Describe the plain environment of the request's TensorFlow, on the request's platform."""
    if context.request.against_build:
        built = context.find_release().origin
        if built.filename is None:
            raise InvalidInputError(
                "`against_build` names a build with no wheel, so it has no Python, which a `command`, tests and a "
                'package\'s wheel need. Its `outputs` must include "wheel".'
            )
        return context.catalog.built_environment(built.filename, built.sha256)
    if context.request.against_upload:
        return context.catalog.upload(context.request.against_upload).environment_spec()
    python = choose_python(context)
    origin = replace(with_python(context, python), warnings=[]).find_release().origin
    if origin.packages:
        wheel = Wheel(distribution="tensorflow", version=origin.version, filename=str(origin), sha256=origin.sha256)
        return EnvironmentSpec(tensorflow=wheel, conda=origin.packages, python=python)
    return EnvironmentSpec(tensorflow=origin.wheel, python=python, platform=context.platform)


def _offered(context: PlanningContext) -> list[str]:
    if context.request.against_upload or context.request.against_build:
        return [environment_spec(context).python]
    origin, catalog = replace(context, warnings=[]).find_release().origin, context.catalog
    if origin.packages:
        offered = catalog.conda.offered_pythons(origin, context.platform)[: 1 if context.request.conda_build else None]
    else:
        offered = catalog.releases.offered_pythons(origin.wheel, context.platform)
    return [one for one in offered if Version(one) >= OLDEST_PYTHON]


def _accepts(accepted: SpecifierSet, python: str) -> bool:
    return any(f"{python}.{patch}" in accepted for patch in (0, 99))

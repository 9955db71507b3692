"""Turning a request into a plan, by the planner module of its kind, and reading a stored plan back."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

from pydantic import ValidationError

from tffarm.errors import InvalidInputError, OtherVersionError
from tffarm.farm.planning.catalog import Catalog
from tffarm.farm.planning.context import PlanningContext, Sources
from tffarm.farm.planning.package import plan_package, python_files_left_out
from tffarm.farm.planning.project_tests import with_tests
from tffarm.farm.planning.pythons import with_accepted_python
from tffarm.farm.planning.stored_releases import with_target_of_upload
from tffarm.linkcheck import report
from tffarm.linkcheck.report import Finding
from tffarm.model.kinds import KINDS, TEST_REVISION, Kind
from tffarm.model.plan import Job, Plan, toolchain_digests
from tffarm.model.request import BuildRequest
from tffarm.platforms import Platform
from tffarm.sources.pyproject import read_package


class PlannerModule(Protocol):
    """What the module of this package that is named after a kind defines."""

    JOB: type[Job]

    def plan(self, context: PlanningContext) -> Plan:
        """Plan the request, or raise InvalidInputError. A kind with a route of its own needs no such function."""


PLANNERS = {name: cast(PlannerModule, import_module(f"{__package__}.{kind.module}")) for name, kind in KINDS.items()}


@dataclass(frozen=True)
class PlannedRequest:
    """A plan, which equal requests share, and the warnings that belong to this request alone."""

    plan: Plan
    warnings: list[Finding]


def plan_build(catalog: Catalog, request: BuildRequest, sources: Sources | None) -> PlannedRequest:
    """Resolve a request to one exact target and job, or raise InvalidInputError."""
    if request.against_upload:
        request = with_target_of_upload(catalog, request, request.against_upload)
    platform = Platform.parse(request.platform)
    if request.cuda and not platform.traits.is_native:
        raise InvalidInputError(f"TensorFlow has no CUDA build for {platform}. Leave out `cuda`.")
    if not request.cuda and request.gpu_architectures and "cuda" not in request.model_fields_set:
        raise InvalidInputError('`gpu_architectures` needs `cuda`. Set that to "auto" or a version.')
    kind = _kind_of(request, sources)
    _refuse_fields_of_other_kinds(kind, request, sources)
    context = PlanningContext(request=request, sources=sources, platform=platform, catalog=catalog)
    has_more_to_do = kind.makes_libraries and (request.test_command or request.tests or request.wheel)
    plan = _plan_project(context, kind) if has_more_to_do else PLANNERS[kind.name].plan(context)
    return PlannedRequest(plan, context.warnings)


def read_plan(stored: Mapping[str, Any]) -> Plan:
    """Parse a queued plan, or raise OtherVersionError if this version of tffarm must not build it.

    A plan of an older revision is built, since its result lies under a key that no newer planner asks for.
    """
    try:
        job = PLANNERS[stored["job"]["kind"]].JOB.model_validate(stored["job"])
        plan = Plan.model_validate({**stored, "job": job})
        pins = toolchain_digests(plan.target.platform, plan.cuda)
    except (KeyError, ValidationError, FileNotFoundError) as error:
        # It names a kind, a field or a pinned toolkit that this version lacks.
        raise OtherVersionError from error
    is_newer = plan.revision > plan.kind.revision or plan.checker > report.REVISION
    is_newer |= bool(plan.test and plan.test.revision > TEST_REVISION)
    if is_newer or not pins.items() <= plan.toolchain.items():
        raise OtherVersionError
    return plan


def _plan_project(context: PlanningContext, kind: Kind) -> Plan:
    """Plan a request whose libraries are to be tested, or are for a wheel."""
    tree, wheel = context.require_sources("A test or a wheel").tree, context.request.wheel
    package = None if wheel and wheel.name else read_package(tree)
    if package:
        context = with_accepted_python(context, package.pythons)
    if package and wheel:
        return with_tests(context, plan_package(context, package, wheel, PLANNERS[kind.name].plan), loader=None)
    if wheel and (context.request.against_upload or context.request.against_build or context.request.is_for_conda):
        raise InvalidInputError(
            "A loader wheel is made for the farm's index, which serves none for an uploaded TensorFlow, a build "
            "from source or conda-forge's. Build the libraries alone, or give the sources a pyproject.toml and the "
            "wheel no name, for a project's own wheel."
        )
    if wheel:
        context.warnings.extend(python_files_left_out(tree))
    return with_tests(context, PLANNERS[kind.name].plan(context), loader=wheel)


def _kind_of(request: BuildRequest, sources: Sources | None) -> Kind:
    for kind in KINDS.values():
        if kind.implied_by and getattr(request, kind.implied_by) and request.kind in (None, kind.requested_as):
            return kind
    return KINDS[request.kind or ("op" if sources else "libtensorflow")]


def _refuse_fields_of_other_kinds(kind: Kind, request: BuildRequest, sources: Sources | None) -> None:
    foreign = (name for other in KINDS.values() for name in other.fields if name not in kind.fields)
    field = next((name for name in foreign if (sources if name == "sources" else getattr(request, name))), None)
    if field is None:
        return
    if field in ("targets", "tests"):
        hint = ' For a Bazel workspace, set `kind` to "bazel".'
    elif field == "artifacts":
        hint = " It chooses among the files that a `command` makes."
    elif request.kind or kind.implied_by:
        hint = ""
    else:
        hint = f" That is the kind of a request {'with' if sources else 'without'} sources."
    raise InvalidInputError(f"`{field}` does not apply to a build of kind {kind.requested_as}.{hint}")

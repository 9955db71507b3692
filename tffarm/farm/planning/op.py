"""The planner of the kind `op`: shared libraries from C, C++ and CUDA sources."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.libraries import LibraryPlanner
from tffarm.farm.planning.toolchains import choose_toolchain
from tffarm.model.plan import Job, LibraryPlan, Plan
from tffarm.targets.packages import PackageSet


class OpJob(Job, frozen=True):
    kind: Literal["op"] = "op"
    libraries: list[LibraryPlan]


JOB = OpJob


def plan(context: PlanningContext) -> Plan:
    sources = context.require_sources("An op")
    toolchain = choose_toolchain(context, for_python=True)
    libraries = LibraryPlanner(
        tree=sources.tree,
        platform=context.platform,
        cuda=toolchain.cuda,
        cudnn=toolchain.cudnn,
        solve=partial(_solve, context),
        warnings=context.warnings,
    )
    return toolchain.plan(OpJob(libraries=libraries.plan(context.request.libraries)), sources=sources.digest)


def _solve(context: PlanningContext, specs: Sequence[str]) -> PackageSet:
    """Solve a library's `packages`. A spec may name no channel, address or file."""
    foreign = [spec for spec in specs if "/" in spec or "::" in spec or "[" in spec]
    if foreign:
        raise InvalidInputError(f"`packages` takes a name and a version, such as 'zlib 1.3.*', not {min(foreign)!r}.")
    return context.catalog.solve(specs, context.platform)

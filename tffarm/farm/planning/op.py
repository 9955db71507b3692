"""The planner of the kind `op`: shared libraries from C, C++ and CUDA sources."""

from typing import Literal

from pydantic import BaseModel, Field

from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.libraries import LibraryPlanner, whole_library
from tffarm.farm.planning.toolchains import choose_toolchain
from tffarm.model.expectations import expected_op_libraries
from tffarm.model.plan import Job, LibraryPlan, Plan
from tffarm.sources.project_tests import beyond_the_compilers
from tffarm.sources.tree import SourceTree


class Discovery(BaseModel, frozen=True, extra="forbid"):
    """What a worker needs to plan the libraries that it finds."""

    packages: list[str]
    """The request's own words for them."""
    cudnn: str
    """The name of the pinned set with the cuDNN that this TensorFlow uses."""
    follows_python: bool = Field(default=False, exclude_if=lambda follows: not follows)
    """Whether the project's Python will be run or shipped, and loads several libraries, whose names then apply."""


class OpJob(Job, frozen=True):
    kind: Literal["op"] = "op"
    libraries: list[LibraryPlan]
    discovery: Discovery | None = Field(default=None, exclude_if=lambda discovery: discovery is None)
    """Set if the request has no `libraries`. The only library is then that of all the sources, to choose from."""

    def test_files(self, tree: SourceTree) -> list[str]:
        """Return only those that neither the code nor a flag names."""
        arguments = {
            argument
            for library in self.libraries
            for group in (library.include_dirs, library.link_flags, *(unit.flags for unit in library.units))
            for argument in group
        }
        return beyond_the_compilers(tree, super().test_files(tree), arguments)


JOB = OpJob


def plan(context: PlanningContext) -> Plan:
    sources = context.require_sources("An op")
    toolchain = choose_toolchain(context, for_python=True)
    planner = LibraryPlanner(
        tree=sources.tree,
        platform=context.platform,
        cuda=toolchain.cuda,
        cudnn=toolchain.cudnn,
        solve=context.solve,
        warnings=context.warnings,
    )
    given, packages = context.request.libraries, context.request.packages or []
    libraries = [
        library.model_copy(update={"packages": list(dict.fromkeys([*library.packages, *packages]))})
        for library in given or [whole_library(sources.tree)]
    ]
    uses_python = bool(context.request.test_command or context.request.wheel)
    follows_python = not given and uses_python and len(expected_op_libraries(sources.tree)) > 1
    discovery = None if given else Discovery(packages=packages, cudnn=toolchain.cudnn, follows_python=follows_python)
    return toolchain.plan(OpJob(libraries=planner.plan(libraries), discovery=discovery), sources=sources.digest)

"""The planner of the kind `command`: a project's own build system."""

from typing import Literal, Self

import bracex
from pydantic import Field

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.machine import PINS, MachineJob, plan_machine
from tffarm.farm.planning.patterns import relative
from tffarm.farm.planning.project_tests import shell_script
from tffarm.farm.planning.pythons import choose_python, environment_spec, with_python
from tffarm.farm.planning.toolchains import choose_toolchain
from tffarm.model.plan import Plan
from tffarm.platforms import Platform


class CommandJob(MachineJob, frozen=True):
    kind: Literal["command"] = "command"
    command: str
    artifacts: list[str] | None
    """The patterns of the files to keep, or None for every shared library that the command makes."""
    keeps_made_files: bool = Field(default=False, exclude_if=lambda keeps: not keeps)
    """Whether all that the command made is attached, since tests or a backend may need its generated files."""

    def as_stage(self) -> Self:
        return self.model_copy(update={"keeps_made_files": True})


JOB = CommandJob


def plan(context: PlanningContext) -> Plan:
    sources, request = context.require_sources("A `command`"), context.request
    if not context.platform.traits.is_native:
        raise InvalidInputError(f"A `command` builds for {Platform.LINUX_X86_64} only, not for {context.platform}.")
    if request.cuda and request.cuda_compiler != "nvcc":
        raise InvalidInputError("A `command` compiles CUDA sources with nvcc. Leave out `cuda_compiler`.")
    command = shell_script(request.command, '`command` must be a line for the shell, such as "make".')
    context = with_python(context, choose_python(context))
    toolchain = choose_toolchain(context, for_python=True)
    job = CommandJob(
        command=command,
        artifacts=request.artifacts and list(map(_pattern, request.artifacts)),
        **plan_machine(context, toolchain, environment_spec(context), command),
    )
    return toolchain.plan(job, sources=sources.digest, pins=PINS)


def _pattern(text: str) -> str:
    pattern = relative(text)
    if pattern.startswith("/") or ".." in pattern.split("/"):
        raise InvalidInputError(f"`artifacts` has {text!r}, which leads outside the sources.")
    try:
        bracex.expand(pattern)
    except bracex.ExpansionLimitException as error:
        raise InvalidInputError(f"The pattern {text!r} cannot be used: {error}") from error
    return pattern

"""The planner of the kind `compile-commands`: an op's compilation database, with the headers that an editor needs."""

from typing import Literal

from tffarm.farm.planning import op
from tffarm.farm.planning.context import PlanningContext
from tffarm.model.plan import Job, Plan


class CompileCommandsJob(Job, frozen=True):
    kind: Literal["compile-commands"] = "compile-commands"
    op: op.OpJob
    op_revision: int
    """What changes how an op is compiled also changes its commands."""


JOB = CompileCommandsJob


def plan(context: PlanningContext) -> Plan:
    of_op = op.plan(context)
    assert isinstance(of_op.job, op.OpJob)
    job = CompileCommandsJob(op=of_op.job, op_revision=of_op.revision)
    shared = {name: value for name, value in of_op if name != "revision"}
    # It has no binary, so no newer link checker has anything to check again.
    return Plan(**shared | {"job": job, "checker": 0})

"""The planner of the kind `warm`: getting a worker ready to compile for a target."""

from typing import Literal
from uuid import uuid4

from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.toolchains import choose_toolchain
from tffarm.model.plan import Job, Plan


class WarmJob(Job, frozen=True):
    kind: Literal["warm"] = "warm"
    nonce: str
    """Makes every key unique. The job fills one worker's caches, which may be evicted, so it is never a hit."""


JOB = WarmJob


def plan(context: PlanningContext) -> Plan:
    return choose_toolchain(context, for_python=False).plan(WarmJob(nonce=uuid4().hex))

"""FastAPI dependencies that give a route the farm and the planner."""

from typing import Annotated, cast

from fastapi import Depends, Request

from tffarm.farm.instance import Farm
from tffarm.farm.planning.planner import Planner


async def _farm(request: Request) -> Farm:
    return cast(Farm, request.app.state.farm)


async def _planner(request: Request) -> Planner:
    return cast(Planner, request.app.state.planner)


FarmDep = Annotated[Farm, Depends(_farm)]
PlannerDep = Annotated[Planner, Depends(_planner)]

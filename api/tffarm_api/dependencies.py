"""FastAPI dependencies that give a route the farm and the planner."""

from typing import Annotated, cast

from fastapi import Depends, Request

from tffarm.farm.catalog import FarmCatalog
from tffarm.farm.instance import Farm


async def _farm(request: Request) -> Farm:
    return cast(Farm, request.app.state.farm)


async def _catalog(request: Request) -> FarmCatalog:
    return cast(FarmCatalog, request.app.state.catalog)


FarmDep = Annotated[Farm, Depends(_farm)]
CatalogDep = Annotated[FarmCatalog, Depends(_catalog)]

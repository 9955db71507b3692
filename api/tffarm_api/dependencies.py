"""FastAPI dependencies that give a route the farm and the planner."""

from typing import Annotated, cast

from fastapi import Depends, Request

from tffarm.farm.instance import Farm
from tffarm.farm.planning.catalog import Catalog


async def _farm(request: Request) -> Farm:
    return cast(Farm, request.app.state.farm)


async def _catalog(request: Request) -> Catalog:
    return cast(Catalog, request.app.state.catalog)


FarmDep = Annotated[Farm, Depends(_farm)]
CatalogDep = Annotated[Catalog, Depends(_catalog)]

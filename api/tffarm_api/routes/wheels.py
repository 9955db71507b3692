"""Packing builds into wheels, and serving those as an index for pip."""

from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, HTMLResponse
from markupsafe import Markup
from packaging.utils import canonicalize_name

from tffarm.errors import NotFoundError
from tffarm.farm.db import records, wheel_index
from tffarm.farm.instance import Farm
from tffarm.farm.planning.catalog import Catalog
from tffarm.farm.planning.wheel import plan_wheels
from tffarm.model.wheel_request import WheelRequest
from tffarm.model.wheels.job import VersionTakenError
from tffarm.results import Build, Scope
from tffarm_api.access import Builder, authorise, token_or_password
from tffarm_api.bodies import openapi_body, read_json_object
from tffarm_api.dependencies import CatalogDep, FarmDep
from tffarm_api.downloads import send_artifact
from tffarm_api.submissions import submit_plan

router = APIRouter(tags=["wheels"])

_FILE = "/simple/{project}/{filename}"


def _installer(request: Request, farm: FarmDep) -> None:
    """Authorise a request by pip, which asks for a password only when it is told to use Basic authentication."""
    try:
        authorise(farm, token_or_password(request), Scope.READ)
    except HTTPException as error:
        raise HTTPException(
            401, "This index needs a valid token as the password.", {"WWW-Authenticate": 'Basic realm="tffarm"'}
        ) from error


_INSTALLER = [Depends(_installer)]


@router.post("/v1/wheels", openapi_extra=openapi_body(WheelRequest), responses={202: {"model": list[Build]}})
async def pack_wheels(
    request: Request, response: Response, farm: FarmDep, catalog: CatalogDep, caller: Builder
) -> list[Build]:
    """Queue a build of kind `wheel` for each platform among `builds`, or share the one that exists."""
    wanted = WheelRequest.parse(await read_json_object(request, '{"builds": ["ID"]}'))
    builds = await run_in_threadpool(_submit_wheels, farm, catalog, wanted, caller.name)
    response.status_code = 200 if all(build.state.has_ended for build in builds) else 202
    return builds


@router.get("/simple/", dependencies=_INSTALLER, response_class=HTMLResponse)
def list_projects(farm: FarmDep) -> str:
    """List the projects of the index, in the form of PEP 503."""
    return _listing((f"{name}/", name) for name in wheel_index.projects(farm.database))


@router.get("/simple/{project}/", dependencies=_INSTALLER, response_class=HTMLResponse)
def list_wheels(farm: FarmDep, project: str) -> str:
    wheels = wheel_index.stored_wheels(farm.database, canonicalize_name(project))
    if not wheels:
        raise NotFoundError(f"This farm has no wheel of {project!r}. `tffarm build --wheel` makes one.")
    return _listing((f"{quote(name)}#sha256={wheel.sha256}", name) for name, wheel in sorted(wheels.items()))


@router.get(_FILE, dependencies=_INSTALLER, response_class=FileResponse)
@router.head(_FILE, dependencies=_INSTALLER, include_in_schema=False)
def download_wheel(request: Request, farm: FarmDep, project: str, filename: str) -> Response:
    wheel = wheel_index.stored_wheels(farm.database, canonicalize_name(project)).get(filename)
    if not wheel:
        raise NotFoundError(f"This farm has no wheel {filename!r}.")
    return send_artifact(request, farm, records.get_build(farm.database, wheel.build_id), filename, filename)


def _submit_wheels(farm: Farm, catalog: Catalog, wanted: WheelRequest, submitter: str) -> list[Build]:
    while True:
        plans = plan_wheels(catalog, wanted)
        # Another request may take the version first. Planning again then gives the next one, or refuses.
        with suppress(VersionTakenError):
            record = wanted.model_dump(mode="json", exclude_none=True)
            submissions = [submit_plan(farm, plan, submitter, request=record) for plan in plans]
            return [one.view(records.get_build(farm.database, one.build_id)) for one in submissions]


def _listing(links: Iterable[tuple[str, str]]) -> str:
    anchors = Markup("").join(Markup('<a href="{}">{}</a><br>\n').format(*link) for link in links)
    return f"<!DOCTYPE html>\n<html>\n<head><title>tffarm</title></head>\n<body>\n{anchors}</body>\n</html>\n"

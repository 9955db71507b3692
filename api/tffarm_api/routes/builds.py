"""Submitting, listing, following and cancelling builds."""

from dataclasses import fields
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse

from tffarm.errors import InvalidInputError
from tffarm.farm.db import records, submissions
from tffarm.model.request import BuildRequest
from tffarm.results import Build, BuildPage, DryRun, Scope
from tffarm_api.access import Builder, Reader
from tffarm_api.bodies import openapi_body
from tffarm_api.dependencies import FarmDep, PlannerDep
from tffarm_api.polls import stream_log, wait_for_end
from tffarm_api.submissions import plan_request, read_allowed_request, submit_request

router = APIRouter(prefix="/v1", tags=["builds"])

Wait = Annotated[float, Query(ge=0, le=86_400, description="Seconds to wait for the build to end")]

_ORDER = openapi_body(
    BuildRequest,
    parts={
        "request": {"type": "string", "description": "The request, as JSON"},
        "sources": {
            "type": "string",
            "format": "binary",
            "description": "A zip, or a tar that is plain or compressed with gzip, bzip2, xz or Zstandard",
        },
    },
)


@router.post("/builds", responses={202: {"model": Build, "description": "Not ended yet"}}, openapi_extra=_ORDER)
async def submit_build(
    request: Request, response: Response, farm: FarmDep, planner: PlannerDep, caller: Reader, wait: Wait = 0
) -> Build:
    """Queue a build, or share the one that the same request has already started or finished.

    This needs the scope `build`, except to have libtensorflow repacked from a wheel.
    """
    async with read_allowed_request(request, caller) as raw:
        submission = await run_in_threadpool(submit_request, farm, planner, raw, caller.name)
    build = await wait_for_end(request, farm.database, submission.build_id, wait)
    response.status_code = 200 if build.state.has_ended else 202
    response.headers["Location"] = f"/v1/builds/{build.id}"
    return build.model_copy(update={"cached": submission.cached})


@router.post("/dry-runs", openapi_extra=_ORDER)
async def dry_run(request: Request, farm: FarmDep, planner: PlannerDep, caller: Reader) -> DryRun:
    """Say what a request resolves to and whether it is cached, and build nothing."""
    async with read_allowed_request(request, caller) as raw:
        plan = await run_in_threadpool(plan_request, farm, planner, raw)
    build = await run_in_threadpool(records.find_live_build, farm.database, plan.key)
    return DryRun(kind=plan.job.kind, target=plan.target, warnings=plan.warnings, build=build)


@router.get("/builds")
def list_builds(
    request: Request,
    farm: FarmDep,
    caller: Reader,
    only: Annotated[records.BuildFilter, Depends()],
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    after: Annotated[str | None, Query(description="The `next` of the page before")] = None,
) -> BuildPage:
    """Newest first."""
    filters = [field.name for field in fields(only)]
    if unknown := request.query_params.keys() - {*filters, "limit", "after"}:
        raise InvalidInputError(f"`{min(unknown)}` is not a filter. The filters are {', '.join(filters)}.")
    return records.list_builds(farm.database, only, limit=limit, after=after)


@router.get("/builds/{build_id}")
async def get_build(request: Request, farm: FarmDep, caller: Reader, build_id: str, wait: Wait = 0) -> Build:
    return await wait_for_end(request, farm.database, build_id, wait)


@router.get("/builds/{build_id}/log", response_class=PlainTextResponse)
def get_log(farm: FarmDep, caller: Reader, build_id: str, follow: bool = False) -> StreamingResponse:
    """With `follow`, the answer stays open until the build ends."""
    records.get_state(farm.database, build_id)
    return StreamingResponse(
        stream_log(farm.database, build_id, follow=follow),
        media_type="text/plain",
        headers={"X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no", "Cache-Control": "no-store"},
    )


@router.post("/builds/{build_id}/cancel")
def cancel_build(
    farm: FarmDep,
    caller: Builder,
    build_id: str,
    force: Annotated[bool, Query(description="Withdraw everybody's requests. For admins")] = False,
) -> Build:
    """Withdraw your request. The build stops when nobody else wants it."""
    submissions.cancel(farm.database, build_id, caller.name, is_admin=caller.may(Scope.ADMIN), force=force)
    return records.get_build(farm.database, build_id)

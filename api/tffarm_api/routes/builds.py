"""Submitting, listing, following and cancelling builds."""

from dataclasses import fields
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse

from tffarm.errors import InvalidInputError
from tffarm.farm.db import records, submissions
from tffarm.model.request import BuildRequest
from tffarm.model.request_warnings import with_request, with_request_warnings
from tffarm.results import Build, BuildPage, DryRun, Scope
from tffarm_api.access import Builder, Reader
from tffarm_api.bodies import openapi_body
from tffarm_api.dependencies import CatalogDep, FarmDep
from tffarm_api.polls import stream_log, wait_for_end
from tffarm_api.submissions import SubmissionId, plan_request, read_allowed_request, submit_request

router = APIRouter(prefix="/v1", tags=["builds"])

Wait = Annotated[float, Query(ge=0, le=86_400, description="Seconds to wait for the build to end")]

_REQUEST_BODY = openapi_body(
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


@router.post("/builds", responses={202: {"model": Build, "description": "Not ended yet"}}, openapi_extra=_REQUEST_BODY)
async def submit_build(
    request: Request, response: Response, farm: FarmDep, catalog: CatalogDep, caller: Reader, wait: Wait = 0
) -> Build:
    """Queue a build, or share the one that the same request has already started or finished.

    This needs the scope `build`, except to have libtensorflow repacked from a wheel.
    """
    async with read_allowed_request(request, caller) as raw:
        submission = await run_in_threadpool(submit_request, farm, catalog, raw, caller.name)
    if request.app.state.is_embedded and submission.id and await request.is_disconnected():
        # The command has ended before it could tell its session about this request.
        await run_in_threadpool(submissions.cancel, farm.database, submission.build_id, caller.name, only=submission.id)
    build = await wait_for_end(request, submission.build_id, wait)
    response.status_code = 200 if build.state.has_ended else 202
    response.headers["Location"] = f"/v1/builds/{build.id}"
    return submission.view(build)


@router.post("/dry-runs", openapi_extra=_REQUEST_BODY)
async def dry_run(request: Request, farm: FarmDep, catalog: CatalogDep, caller: Reader) -> DryRun:
    """Say what a request resolves to and whether it is cached, and build nothing."""
    async with read_allowed_request(request, caller) as raw:
        planned, record = await run_in_threadpool(plan_request, farm, catalog, raw)
    plan, warnings = planned.plan, planned.warnings
    shared = await run_in_threadpool(records.find_shared_build, farm.database, plan, caller.name)
    build = with_request_warnings(with_request(shared, record), warnings) if shared else None
    return DryRun(kind=plan.job.kind, target=plan.target, warnings=warnings, build=build)


@router.get("/builds")
def list_builds(
    request: Request,
    farm: FarmDep,
    caller: Reader,
    only: Annotated[records.BuildFilter, Depends()],
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    after: Annotated[str | None, Query(description="The `next` of the page before")] = None,
) -> BuildPage:
    """List builds, newest first."""
    filters = [field.name for field in fields(only)]
    unknown = request.query_params.keys() - {*filters, "limit", "after"}
    if unknown:
        raise InvalidInputError(f"`{min(unknown)}` is not a filter. The filters are {', '.join(filters)}.")
    page = records.list_builds(farm.database, only, limit=limit, after=after)
    return BuildPage(builds=records.for_submitter(farm.database, page.builds, caller.name), next=page.next)


@router.get("/builds/{build_id}")
async def get_build(
    request: Request, farm: FarmDep, caller: Reader, build_id: str, wait: Wait = 0, submission: SubmissionId = None
) -> Build:
    """Get a build, with your own request for it and the warnings of that request."""
    build = await wait_for_end(request, build_id, wait)
    (build,) = await run_in_threadpool(records.for_submitter, farm.database, [build], caller.name, submission)
    return build


@router.get("/builds/{build_id}/log", response_class=PlainTextResponse)
def get_log(request: Request, farm: FarmDep, caller: Reader, build_id: str, follow: bool = False) -> StreamingResponse:
    """Get a build's log. With `follow`, the answer stays open until the build ends."""
    records.get_state(farm.database, build_id)
    return StreamingResponse(
        stream_log(request, build_id, follow=follow),
        media_type="text/plain",
        headers={"X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no", "Cache-Control": "no-store"},
    )


@router.post("/builds/{build_id}/cancel")
def cancel_build(
    farm: FarmDep,
    caller: Builder,
    build_id: str,
    force: Annotated[bool, Query(description="Withdraw everybody's requests. For admins")] = False,
    submission: SubmissionId = None,
    only_this: Annotated[bool, Query(description="Withdraw only `submission`, and keep your other requests")] = False,
) -> Build:
    """Withdraw your requests. The build stops when nobody else wants it."""
    if only_this and (force or submission is None):
        raise InvalidInputError("`only_this` needs a `submission`, and cannot go with `force`.")
    is_admin = caller.may(Scope.ADMIN) and not only_this
    only = submission if only_this else None
    submissions.cancel(farm.database, build_id, caller.name, only=only, is_admin=is_admin, force=force)
    return records.get_build_for(farm.database, build_id, caller.name, submission)

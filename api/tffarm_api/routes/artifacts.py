"""Downloads: by build, and at an address that names only the release."""

import posixpath
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from tffarm.errors import GoneError
from tffarm.farm.db import records
from tffarm.model.names import artifact_name, output_named, outputs_for
from tffarm.platforms import Platform
from tffarm.results import State
from tffarm_api.access import Reader
from tffarm_api.dependencies import CatalogDep, FarmDep
from tffarm_api.downloads import send_artifact
from tffarm_api.polls import wait_for_end
from tffarm_api.submissions import RawRequest, submit_request

router = APIRouter(prefix="/v1", tags=["artifacts"], default_response_class=FileResponse)

_BY_BUILD = "/builds/{build_id}/artifacts/{name:path}"
_BY_RELEASE = "/tensorflow/{version}/{platform}/{variant}/{file}"

Redirect = Annotated[
    bool, Query(description="Accept a redirect to the bucket, if the farm offers those. Check the digest yourself")
]


@router.get(_BY_BUILD)
@router.head(_BY_BUILD, include_in_schema=False)
def download_artifact(
    request: Request, farm: FarmDep, caller: Reader, build_id: str, name: str, redirect: Redirect = False
) -> Response:
    """Download an artifact, whose name may have folders. The `ETag` is the SHA-256 of its bytes."""
    build = records.get_build(farm.database, build_id)
    return send_artifact(request, farm, build, name, posixpath.basename(name), may_redirect=redirect)


@router.get(_BY_RELEASE)
@router.head(_BY_RELEASE, include_in_schema=False)
async def download_tensorflow(
    request: Request,
    farm: FarmDep,
    catalog: CatalogDep,
    caller: Reader,
    version: str,
    platform: str,
    variant: str,
    file: str,
    redirect: Redirect = False,
) -> Response:
    """Download the framework library or an archive, which is repacked first if need be.

    `variant` is cpu, cuda or a CUDA version.
    `X-TensorFlow-Version` names the release that `version` stands for, and `Content-Location` its own address.
    """
    output = output_named(file, version, Platform.parse(platform))
    cuda = "auto" if variant == "cuda" else variant
    raw = RawRequest({"tensorflow": version, "platform": platform, "cuda": cuda, "outputs": outputs_for(output)})

    async def fetch() -> Response:
        submission = await run_in_threadpool(submit_request, farm, catalog, raw, caller.name)
        build = await wait_for_end(request, submission.build_id, None)
        if build.state != State.SUCCEEDED:
            raise HTTPException(502, f"Build {build.id}, which was to make {file}, {build.outcome}")
        name = artifact_name(output, build.target.platform)
        response = await run_in_threadpool(send_artifact, request, farm, build, name, file, may_redirect=redirect)
        resolved = build.target.tensorflow
        address = _BY_RELEASE.format(version=resolved, platform=platform, variant=variant, file=file)
        # `2.19` moves on to newer patches, and a newer farm may repack even `2.19.1` to other bytes.
        response.headers["Cache-Control"] = "no-cache"
        response.headers["Content-Location"] = quote(router.prefix + address)
        response.headers["X-TensorFlow-Version"] = resolved
        return response

    try:
        return await fetch()
    except GoneError:
        return await fetch()

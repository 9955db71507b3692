"""Uploading a TensorFlow that is on no index, and listing and removing those."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import TemporaryFile
from typing import IO

from anyio import CapacityLimiter, to_thread, wrap_file
from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile

from tffarm.errors import DiskFullError, InvalidInputError
from tffarm.farm.db import uploads
from tffarm.farm.db.database import is_out_of_room
from tffarm.farm.uploads import find_upload, store_upload
from tffarm.results import Scope, Upload, UploadList
from tffarm_api.access import Builder, Reader
from tffarm_api.bodies import is_multipart, openapi_body, read_form
from tffarm_api.dependencies import FarmDep

UPLOAD_PATH = "/v1/tensorflows"

router = APIRouter(prefix=UPLOAD_PATH, tags=["tensorflows"])

logger = logging.getLogger(__name__)

# Reading one takes a core for some seconds, in the API's process.
_LIMITER = CapacityLimiter(2)
_FILE = {"type": "string", "format": "binary", "description": "A wheel, or a tar of what it installs"}
_BODY = openapi_body(parts={"file": _FILE})
_BODY["requestBody"]["content"]["application/octet-stream"] = {"schema": _FILE}


@router.post("", status_code=201, responses={200: {"model": Upload}}, openapi_extra=_BODY)
async def upload_tensorflow(request: Request, response: Response, farm: FarmDep, caller: Builder) -> Upload:
    """Store a TensorFlow, whose `id` a request can then give as `against_upload`. A known one is answered 200."""
    try:
        async with _received(request) as file:
            upload, is_new = await to_thread.run_sync(store_upload, farm, file, caller.name, limiter=_LIMITER)
    except OSError as error:
        if not is_out_of_room(error):
            raise
        raise DiskFullError("The API's TMPDIR has no room for the upload, which takes twice its size there.") from error
    response.status_code = 201 if is_new else 200
    return upload.record


@router.get("")
def list_tensorflows(farm: FarmDep, caller: Reader) -> UploadList:
    """List the uploaded TensorFlows, newest first."""
    return UploadList(tensorflows=[upload.record for upload in uploads.every(farm.database)])


@router.get("/{upload_id}")
def get_tensorflow(farm: FarmDep, caller: Reader, upload_id: str) -> Upload:
    return find_upload(farm, upload_id).record


@router.delete("/{upload_id}")
def remove_tensorflow(farm: FarmDep, caller: Builder, upload_id: str) -> Upload:
    """Remove a TensorFlow that you uploaded. An admin can remove any. What was built against it stays."""
    upload = uploads.remove(farm.database, upload_id, caller.name, is_admin=caller.may(Scope.ADMIN))
    logger.info("%s removed the uploaded TensorFlow %s.", caller.name, upload.id)
    return upload.record


@asynccontextmanager
async def _received(request: Request) -> AsyncIterator[IO[bytes]]:
    """Yield a temporary file with the whole body, or with the form's part `file`."""
    if is_multipart(request.headers):
        async with read_form(request, max_files=1) as form:
            part = form.get("file")
            if not isinstance(part, UploadFile):
                raise InvalidInputError(
                    "Send the wheel as the body, or as a file named `file`: -F file=@tensorflow.whl."
                )
            yield part.file
        return
    with TemporaryFile() as file:
        writer = wrap_file(file)
        async for chunk in request.stream():
            await writer.write(chunk)
        yield file

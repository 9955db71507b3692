"""Link checks of uploaded binaries, and explanations of pasted errors."""

import json
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData, UploadFile

from tffarm.checks import Checker, CheckRequest
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.linkcheck.explain import explain
from tffarm.linkcheck.report import Finding, LinkCheck
from tffarm_api.access import Reader
from tffarm_api.parts import TheFarm

router = APIRouter(prefix="/v1", tags=["checks"])

# These run in the API's own process. More at once would take the threads and the memory of its other routes.
CHECKS_AT_ONCE = CapacityLimiter(4)


class ErrorText(BaseModel, extra="forbid"):
    text: str


def _body(content: dict[str, Any]) -> dict[str, Any]:
    """Left to FastAPI, a body would be read before the caller is known."""
    schemas = {media_type: {"schema": schema} for media_type, schema in content.items()}
    return {"requestBody": {"required": True, "content": schemas}}


_PARTS = {
    "file": {"type": "string", "format": "binary", "description": "A library, program, wheel, jar or tarball"},
    "request": {"type": "string", "description": "The fields below as one JSON object, in place of parts of their own"},
    **{name: {"type": "string", "examples": field.examples} for name, field in CheckRequest.model_fields.items()},
}
_CHECK_BODY = _body({"multipart/form-data": {"type": "object", "required": ["file"], "properties": _PARTS}})
_TEXT_BODY = _body({"text/plain": {"type": "string"}, "application/json": ErrorText.model_json_schema()})


@router.post("/checks", openapi_extra=_CHECK_BODY)
async def check_upload(request: Request, farm: TheFarm, caller: Reader) -> list[LinkCheck]:
    """A report for each binary of the upload. It is read, never run, and not kept."""
    async with request.form(max_files=2) as form:
        upload = form.get("file")
        if not isinstance(upload, UploadFile):
            raise InvalidInputError("Send the binary as a multipart file named `file`: with curl, -F file=@op.so.")
        checker = Checker(await _read_fields(form), farm.settings)
        return await to_thread.run_sync(checker.check_upload, upload.file, upload.filename, limiter=CHECKS_AT_ONCE)


@router.post("/explanations", openapi_extra=_TEXT_BODY)
async def explain_text(request: Request, farm: TheFarm, caller: Reader) -> list[Finding]:
    """The causes that an error message or a log shows. Empty if none is known."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > farm.settings.max_log_size:
            raise TooLargeError(f"The text passes the limit of {farm.settings.max_log_size:,} bytes. Send its errors.")
    text = body.decode(errors="replace")
    if request.headers.get("content-type", "").lower().startswith("application/json"):
        try:
            text = ErrorText.model_validate_json(text).text
        except ValidationError as error:
            raise InvalidInputError('Send {"text": "the error"}, or the error itself as text/plain.') from error
    if not text.strip():
        raise InvalidInputError("The text is empty. Send an error message or a log.")
    return await to_thread.run_sync(explain, text, limiter=CHECKS_AT_ONCE)


async def _read_fields(form: FormData) -> CheckRequest:
    if repeated := [name for name in form if len(form.getlist(name)) > 1]:
        raise InvalidInputError(f"The part {repeated[0]!r} comes twice. To check several binaries, send an archive.")
    text = form.get("request") or "{}"
    try:
        fields = json.loads(await text.read(1 << 16) if isinstance(text, UploadFile) else text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"`request` is not valid JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise InvalidInputError('`request` must be a JSON object, such as {"tensorflow": "2.19.1"}.')
    # A browser sends a field that was left blank as an empty part.
    parts = {name: value for name, value in form.items() if name not in ("file", "request") and value}
    return CheckRequest.parse(fields | parts)

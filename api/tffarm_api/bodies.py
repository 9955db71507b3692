"""Reading request bodies. Routes do this after authentication, whereas FastAPI would read a body before it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import HTTPException, Request
from pydantic import BaseModel
from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from tffarm.errors import TooLargeError
from tffarm.model.parsing import parse_object

SMALL_BODY_BYTES = 64 << 10

_FILE_BYTES_IN_MEMORY = 16 << 20


def is_multipart(headers: Headers) -> bool:
    return headers.get("content-type", "").partition(";")[0].strip().lower() == "multipart/form-data"


def text_limit_error(limit: int) -> TooLargeError:
    return TooLargeError(
        f"The request's JSON or text passes the limit of {limit:,} bytes (TFFARM_MAX_TEXT_SIZE). "
        "Send large sources as an archive: with curl, -F sources=@ops.tar.gz."
    )


@asynccontextmanager
async def read_form(request: Request, *, max_files: int) -> AsyncIterator[FormData]:
    """Yield the form, limiting its text fields to TFFARM_MAX_TEXT_SIZE in all. Its files are closed afterwards."""
    limit = _text_limit(request)
    try:
        if is_multipart(request.headers):
            form = await _FormParser(request, max_files, limit).parse()
        else:
            form = await request.form(max_files=max_files, max_part_size=limit)
    except MultiPartException as error:
        raise HTTPException(400, error.message) from error
    try:
        yield form
    finally:
        await form.close()


async def read_part(request: Request, part: str | UploadFile) -> bytes:
    """Return the content of a form's text field, which a client may also have sent as a file."""
    if isinstance(part, str):
        return part.encode()
    limit = _text_limit(request)
    if (part.size or 0) > limit:
        raise text_limit_error(limit)
    return await part.read()


def _text_limit(request: Request) -> int:
    return int(request.app.state.farm.settings.max_text_size)


class _FormParser(MultiPartParser):
    """Limits the total size of the text fields. Starlette limits only each one, so a thousand could fill memory."""

    def __init__(self, request: Request, max_files: int, limit: int) -> None:
        super().__init__(request.headers, request.stream(), max_files=max_files, max_part_size=limit)
        self._text_bytes = 0
        # Keep uploads of a typical size in memory, so that a cache hit needs no free disk space.
        self.spool_max_size = max(self.spool_max_size, _FILE_BYTES_IN_MEMORY // max(max_files, 1))

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._current_part.file is None:
            self._text_bytes += end - start
            if self._text_bytes > self.max_part_size:
                raise text_limit_error(self.max_part_size)
        super().on_part_data(data, start, end)


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise TooLargeError(f"This request's body passes the limit of {limit:,} bytes.")
    return bytes(body)


async def read_json_object(request: Request, example: str) -> dict[str, Any]:
    """Parse a small body as a JSON object. `example` is shown in error messages."""
    return parse_object(await read_body(request, SMALL_BODY_BYTES), "The request", example)


def openapi_body(
    json: type[BaseModel] | None = None, *, parts: dict[str, Any] | None = None, text: bool = False
) -> dict[str, Any]:
    """Return the `openapi_extra` that documents a route's body as JSON, multipart or plain text."""
    model = json.model_json_schema() if json else {}
    schemas = {
        "application/json": _inline(model, model.get("$defs", {})),
        "multipart/form-data": parts and {"type": "object", "properties": parts},
        "text/plain": text and {"type": "string"},
    }
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items() if schema}
    return {"requestBody": {"required": True, "content": content}}


def _inline(schema: Any, definitions: dict[str, Any]) -> Any:
    """Return the schema with each `$ref` inlined, since it would not resolve inside the OpenAPI document."""
    match schema:
        case {"$ref": str(reference)}:
            return _inline(definitions[reference.rpartition("/")[2]], definitions)
        case dict():
            return {key: _inline(value, definitions) for key, value in schema.items() if key != "$defs"}
        case list():
            return [_inline(item, definitions) for item in schema]
    return schema

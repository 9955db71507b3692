"""Request bodies, which routes read only once the caller is known. Left to FastAPI, they would be read first."""

from typing import Any

from fastapi import Request
from pydantic import BaseModel

from tffarm.errors import TooLargeError
from tffarm.parsing import parse_object

SMALL_BYTES = 64 << 10


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise TooLargeError(f"This request's body passes the limit of {limit:,} bytes.")
    return bytes(body)


async def read_fields(request: Request, example: str) -> dict[str, Any]:
    """Of a small JSON body."""
    return parse_object(await read_body(request, SMALL_BYTES), "The request", example)


def documented(
    json: type[BaseModel] | None = None, *, parts: dict[str, Any] | None = None, text: bool = False
) -> dict[str, Any]:
    """A route's `openapi_extra`, for the forms that its body may have."""
    model = json.model_json_schema() if json else {}
    schemas = {
        "application/json": _inline(model, model.get("$defs", {})),
        "multipart/form-data": parts and {"type": "object", "properties": parts},
        "text/plain": text and {"type": "string"},
    }
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items() if schema}
    return {"requestBody": {"required": True, "content": content}}


def _inline(schema: Any, definitions: dict[str, Any]) -> Any:
    """A reference would point to the wrong place inside an OpenAPI document."""
    match schema:
        case {"$ref": str(reference)}:
            return _inline(definitions[reference.rpartition("/")[2]], definitions)
        case dict():
            return {key: _inline(value, definitions) for key, value in schema.items() if key != "$defs"}
        case list():
            return [_inline(item, definitions) for item in schema]
    return schema

"""Request bodies that are read only once the caller is known. Left to FastAPI, they would be read first."""

from typing import Any

from fastapi import Depends, Request
from pydantic import BaseModel, ValidationError

from tffarm.errors import InvalidInputError, TooLargeError

_SMALL_BYTES = 64 << 10


class JsonBody:
    """Put `dependency` after the caller among a route's parameters, and `openapi` in its `openapi_extra`."""

    def __init__(self, model: type[BaseModel]) -> None:
        self._model = model
        self.dependency: Any = Depends(self._read)
        self.openapi = {
            "requestBody": {"required": True, "content": {"application/json": {"schema": schema_of(model)}}}
        }

    async def _read(self, request: Request) -> BaseModel:
        try:
            return self._model.model_validate_json(await read_small(request))
        except ValidationError as error:
            problems = (f"`{'.'.join(map(str, e['loc'])) or 'body'}`: {e['msg']}." for e in error.errors())
            raise InvalidInputError(" ".join(problems)) from error


async def read_small(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _SMALL_BYTES:
            raise TooLargeError(f"This request may have at most {_SMALL_BYTES:,} bytes.")
    return bytes(body)


def schema_of(model: type[BaseModel]) -> Any:
    """With no references, which would point to the wrong place inside an OpenAPI document."""
    schema = model.model_json_schema()
    return _inline(schema, schema.get("$defs", {}))


def _inline(schema: Any, definitions: dict[str, Any]) -> Any:
    match schema:
        case {"$ref": str(reference)}:
            return _inline(definitions[reference.rpartition("/")[2]], definitions)
        case dict():
            return {key: _inline(value, definitions) for key, value in schema.items() if key != "$defs"}
        case list():
            return [_inline(item, definitions) for item in schema]
    return schema

"""Exception handlers that turn every error into an `application/problem+json` response."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tffarm.errors import HOW_TO_MAKE_ROOM, FarmError, UnavailableError
from tffarm.farm.db.database import DATABASE_ERRORS, cause_of, is_out_of_room
from tffarm.model.parsing import describe_problem

MEDIA_TYPE = "application/problem+json"

_RETRY_AFTER = {"Retry-After": "5"}
_DISK_FULL = f"The farm's disk is full. {HOW_TO_MAKE_ROOM}"

logger = logging.getLogger(__name__)


class Problem(BaseModel):
    title: str
    status: int
    detail: str


RESPONSES: dict[int | str, dict[str, Any]] = {
    statuses: {"description": description, "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for statuses, description in {"4XX": "Refused", "5XX": "The farm cannot do this now"}.items()
}


def describe_parameters(error: RequestValidationError) -> str:
    return " ".join(describe_problem(problem | {"loc": problem["loc"][1:]}) for problem in error.errors())


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    # A JSON request can hold a lone surrogate, which UTF-8 cannot encode, and the message may quote it.
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail.encode(errors="replace").decode())
    return JSONResponse(body.model_dump(), status, headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(FarmError)
    async def farm_error(request: Request, error: FarmError) -> JSONResponse:
        return problem(error.status, str(error), _RETRY_AFTER if isinstance(error, UnavailableError) else None)

    @app.exception_handler(HTTPException)
    async def http_error(request: Request, error: HTTPException) -> JSONResponse:
        is_unrouted = error.detail == HTTPStatus.NOT_FOUND.phrase
        detail = (
            f"This farm has nothing at {request.url.path}. /docs lists its routes." if is_unrouted else error.detail
        )
        return problem(error.status_code, detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def validation_error(request: Request, error: RequestValidationError) -> JSONResponse:
        return problem(422, describe_parameters(error))

    async def database_error(request: Request, error: Exception) -> JSONResponse:
        logger.error("The database failed: %s", cause_of(error))
        if is_out_of_room(error):
            return problem(507, _DISK_FULL, _RETRY_AFTER)
        return problem(503, "The farm's database is not answering. Try again shortly.", _RETRY_AFTER)

    for kind in DATABASE_ERRORS:
        app.add_exception_handler(kind, database_error)

    @app.exception_handler(OSError)
    async def disk_full(request: Request, error: OSError) -> JSONResponse:
        if not is_out_of_room(error):
            raise error
        return problem(507, _DISK_FULL, _RETRY_AFTER)

    @app.exception_handler(ClientDisconnect)
    async def client_disconnected(request: Request, error: ClientDisconnect) -> JSONResponse:
        return problem(400, "The upload was broken off.")

    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> JSONResponse:
        return problem(500, "The farm hit an internal error. Its log has the details.")

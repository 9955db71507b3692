"""Every error as `application/problem+json`."""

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

_TRY_AGAIN = {"Retry-After": "5"}
_NO_ROOM = f"The farm's disk is full. {HOW_TO_MAKE_ROOM}"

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
    # JSON can spell half of a surrogate pair, and a refusal may quote it.
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail.encode(errors="replace").decode())
    return JSONResponse(body.model_dump(), status, headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(FarmError)
    async def refused(request: Request, error: FarmError) -> JSONResponse:
        return problem(error.status, str(error), _TRY_AGAIN if isinstance(error, UnavailableError) else None)

    @app.exception_handler(HTTPException)
    async def plain(request: Request, error: HTTPException) -> JSONResponse:
        is_unrouted = error.detail == HTTPStatus.NOT_FOUND.phrase
        detail = (
            f"This farm has nothing at {request.url.path}. /docs lists its routes." if is_unrouted else error.detail
        )
        return problem(error.status_code, detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        return problem(422, describe_parameters(error))

    async def no_database(request: Request, error: Exception) -> JSONResponse:
        logger.error("The database failed: %s", cause_of(error))
        if is_out_of_room(error):
            return problem(507, _NO_ROOM, _TRY_AGAIN)
        return problem(503, "The farm's database is not answering. Try again shortly.", _TRY_AGAIN)

    for kind in DATABASE_ERRORS:
        app.add_exception_handler(kind, no_database)

    @app.exception_handler(OSError)
    async def no_room(request: Request, error: OSError) -> JSONResponse:
        if not is_out_of_room(error):
            raise error
        return problem(507, _NO_ROOM, _TRY_AGAIN)

    @app.exception_handler(ClientDisconnect)
    async def broken_off(request: Request, error: ClientDisconnect) -> JSONResponse:
        return problem(400, "The upload was broken off.")

    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> JSONResponse:
        return problem(500, "The farm hit a fault of its own. Its log has the details.")

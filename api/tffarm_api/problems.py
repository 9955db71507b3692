"""Every error as `application/problem+json`."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from tffarm.errors import FarmError, InvalidInputError, NotFoundError, TooLargeError, UnavailableError

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[type[FarmError], int] = {
    TooLargeError: 413,
    InvalidInputError: 422,
    NotFoundError: 404,
    UnavailableError: 503,
}

logger = logging.getLogger(__name__)


class Problem(BaseModel):
    title: str
    status: int
    detail: str


RESPONSES: dict[int | str, dict[str, Any]] = {
    statuses: {"description": description, "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for statuses, description in {"4XX": "Refused", "5XX": "The farm cannot do this now"}.items()
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    # JSON can spell half of a surrogate pair, and a refusal may quote it.
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail.encode(errors="replace").decode())
    return JSONResponse(body.model_dump(), status, headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(FarmError)
    async def refused(request: Request, error: FarmError) -> JSONResponse:
        return problem(next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 500), str(error))

    @app.exception_handler(HTTPException)
    async def plain(request: Request, error: HTTPException) -> JSONResponse:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        return problem(422, " ".join(f"`{'.'.join(map(str, e['loc'][1:]))}`: {e['msg']}." for e in error.errors()))

    @app.exception_handler(OperationalError)
    async def no_database(request: Request, error: OperationalError) -> JSONResponse:
        logger.error("The database failed: %s", error.orig)
        return problem(503, "The farm's database is not answering. Try again shortly.")

    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> JSONResponse:
        return problem(500, "The farm hit a fault of its own. Its log has the details.")

"""Signing in and out, and identifying a page's visitor. The token is kept in a cookie, which only the pages accept."""

import re
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from tffarm.farm.instance import Farm
from tffarm.results import Scope
from tffarm_api.access import Caller, authorise
from tffarm_api.dependencies import FarmDep
from tffarm_api.pages.rendering import page
from tffarm_api.pages.routing import filled_fields, page_router

_COOKIE = "tffarm-token"


def _authorise_visitor(request: Request, farm: Farm, scope: Scope) -> Caller:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    token = (bearer if scheme.lower() == "bearer" else unquote(request.cookies.get(_COOKIE, ""))) or None
    caller = request.state.visitor = authorise(farm, token, Scope.READ)
    caller.require(scope)
    return caller


def _reader(request: Request, farm: FarmDep) -> Caller:
    return _authorise_visitor(request, farm, Scope.READ)


def _builder(request: Request, farm: FarmDep) -> Caller:
    return _authorise_visitor(request, farm, Scope.BUILD)


PageReader = Annotated[Caller, Depends(_reader)]
PageBuilder = Annotated[Caller, Depends(_builder)]


router = page_router()


@router.get("/sign-in")
def ask_for_token(request: Request, next: str = "/") -> Response:
    return page(request, "sign_in", error=None, next=next)


@router.post("/sign-in")
async def sign_in(request: Request, farm: FarmDep) -> Response:
    async with request.form(max_files=0, max_fields=2, max_part_size=4096) as form:
        fields = filled_fields(form)
    token, wanted = fields.get("token", ""), fields.get("next", "/")
    try:
        await run_in_threadpool(authorise, farm, token or None, Scope.READ)
    except HTTPException:
        return page(request, "sign_in", 401, error="That token is unknown, expired or revoked.", next=wanted)
    # Prevent an open redirect. Browsers treat //host and /\host as another site, and first drop tabs and line breaks.
    response = RedirectResponse(wanted if re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else "/", 303)
    _set_token_cookie(request, response, token)
    return response


@router.post("/sign-out")
def sign_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(_COOKIE)
    return response


def _set_token_cookie(request: Request, response: Response, token: str) -> None:
    response.set_cookie(_COOKIE, quote(token), httponly=True, samesite="lax", secure=request.url.scheme == "https")

"""Signing in and out."""

import re

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from tffarm.results import Scope
from tffarm_api.access import authorise
from tffarm_api.dependencies import TheFarm
from tffarm_api.pages.rendering import page
from tffarm_api.pages.routing import page_router, texts
from tffarm_api.pages.visitors import COOKIE, get_or_fetch

router = page_router()


@router.get("/sign-in")
def ask_for_token(request: Request, next: str = "/") -> Response:
    return page(request, "sign_in", error=None, next=next)


@router.post("/sign-in")
async def sign_in(request: Request, farm: TheFarm) -> Response:
    async with request.form(max_files=0, max_fields=2, max_part_size=4096) as form:
        fields = texts(form)
    token, wanted = fields.get("token", ""), fields.get("next", "/")
    try:
        await run_in_threadpool(authorise, farm, token or None, Scope.READ)
    except HTTPException:
        return page(request, "sign_in", 401, error="That token is unknown, expired or revoked.", next=wanted)
    # Browsers take //host and /\host for another site, and drop tabs and line breaks before they look.
    response = RedirectResponse(wanted if re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else "/", 303)
    get_or_fetch(request, response, token)
    return response


@router.post("/sign-out")
def sign_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(COOKIE)
    return response

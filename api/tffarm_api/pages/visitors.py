"""Who is looking. A browser keeps its token in a cookie, which only the pages accept."""

from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Depends, Request, Response

from tffarm.farm.instance import Farm
from tffarm.results import Scope
from tffarm_api.access import Caller, authorise
from tffarm_api.dependencies import TheFarm

COOKIE = "tffarm-token"


def get_or_fetch(request: Request, response: Response, token: str) -> None:
    response.set_cookie(COOKIE, quote(token), httponly=True, samesite="lax", secure=request.url.scheme == "https")


def _admit(request: Request, farm: Farm, scope: Scope) -> Caller:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    token = (bearer if scheme.lower() == "bearer" else unquote(request.cookies.get(COOKIE, ""))) or None
    caller = request.state.visitor = authorise(farm, token, Scope.READ)
    caller.require(scope)
    return caller


def _reader(request: Request, farm: TheFarm) -> Caller:
    return _admit(request, farm, Scope.READ)


def _builder(request: Request, farm: TheFarm) -> Caller:
    return _admit(request, farm, Scope.BUILD)


PageReader = Annotated[Caller, Depends(_reader)]
PageBuilder = Annotated[Caller, Depends(_builder)]

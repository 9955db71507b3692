"""Who is asking, and whether they may."""

from dataclasses import dataclass
from secrets import compare_digest
from typing import Annotated, Literal

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tffarm.farm import Farm
from tffarm_api.parts import TheFarm

Scope = Literal["read", "build", "admin"]

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


@dataclass(frozen=True)
class Caller:
    name: str


def authorise(farm: Farm, token: str | None, scope: Scope) -> Caller:
    expected = farm.settings.admin_token
    if expected is None:
        return Caller("anonymous")
    if token and compare_digest(token.encode(), expected.get_secret_value().encode()):
        return Caller("admin")
    raise HTTPException(
        401,
        f"This farm {'does not know that' if token else 'needs a'} token. "
        "Send one as `Authorization: Bearer`, or set TFFARM_TOKEN.",
        {"WWW-Authenticate": "Bearer"},
    )


def _reader(farm: TheFarm, bearer: _Bearer) -> Caller:
    return authorise(farm, bearer.credentials if bearer else None, "read")


def _builder(farm: TheFarm, bearer: _Bearer) -> Caller:
    return authorise(farm, bearer.credentials if bearer else None, "build")


Reader = Annotated[Caller, Depends(_reader)]
Builder = Annotated[Caller, Depends(_builder)]

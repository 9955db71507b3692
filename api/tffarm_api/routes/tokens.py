"""Making, listing and revoking tokens."""

import logging
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from tffarm.farm.db import tokens
from tffarm.model.parsing import RequestModel, matching
from tffarm.results import NewToken, Scope, Token, TokenList
from tffarm_api.access import Admin
from tffarm_api.bodies import openapi_body, read_json_object
from tffarm_api.dependencies import FarmDep

router = APIRouter(prefix="/v1", tags=["tokens"])

logger = logging.getLogger(__name__)

_CENTURY = timedelta(days=36_525)


class TokenRequest(RequestModel):
    name: Annotated[str, matching(r"\w[\w .@+-]{0,99}", "use up to 100 letters, digits, spaces and . _ @ + -")]
    scope: Scope = Scope.BUILD
    expires_in: float | None = Field(default=None, ge=0.001, le=_CENTURY.total_seconds(), description="Seconds")


@router.post("/tokens", status_code=201, openapi_extra=openapi_body(TokenRequest))
async def create_token(request: Request, farm: FarmDep, caller: Admin) -> NewToken:
    """Create a token. Once a farm has its first token, it requires authentication."""
    wanted = TokenRequest.parse(await read_json_object(request, '{"name": "ci"}'))
    lifetime = timedelta(seconds=wanted.expires_in) if wanted.expires_in else None
    token = await run_in_threadpool(tokens.create, farm.database, wanted.name, wanted.scope, lifetime)
    logger.info("%s made the token %r, with the scope %s.", caller.name, token.name, token.scope)
    return token


@router.get("/tokens")
def list_tokens(farm: FarmDep, caller: Admin) -> TokenList:
    return TokenList(tokens=tokens.every(farm.database))


@router.delete("/tokens/{name}")
def revoke_token(farm: FarmDep, caller: Admin, name: str) -> Token:
    token = tokens.revoke(farm.database, name)
    logger.info("%s revoked the token %r.", caller.name, name)
    return token

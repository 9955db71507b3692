"""Authentication and authorisation: identifying the caller by a token, and checking its scope."""

from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from secrets import compare_digest
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tffarm.errors import AccessError
from tffarm.farm.db import tokens
from tffarm.farm.instance import Farm
from tffarm.results import Scope
from tffarm_api.dependencies import FarmDep

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


@dataclass(frozen=True)
class Caller:
    name: str
    scope: Scope = Scope.READ

    def may(self, scope: Scope) -> bool:
        return self.scope.includes(scope)

    def require(self, scope: Scope) -> None:
        if self.may(scope):
            return
        if self.name == tokens.ANONYMOUS:
            raise _unauthorised(f"This needs a token with the scope {scope}.")
        raise AccessError(f"The token {self.name!r} has the scope {self.scope}, and this needs {scope}.")


def authorise(farm: Farm, token: str | None, scope: Scope) -> Caller:
    """Return the caller that the token identifies. Raise if the token is invalid or lacks the scope."""
    caller = _identify(farm, token)
    caller.require(scope)
    return caller


def token_or_password(request: Request) -> str | None:
    """Return the token from a Bearer or a Basic `Authorization` header.

    pip and Bazel send a token from a URL or a ~/.netrc as Basic: as the password, or as a user name with no password.
    """
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(credentials).decode().partition(":")
            return password or user
    return credentials if scheme.lower() == "bearer" else None


def needs_tokens(farm: Farm) -> bool:
    """Return whether the farm has any token. Until then it is open to anyone, so it may listen only on loopback."""
    return farm.settings.admin_token is not None or tokens.any_made(farm.database)


def _identify(farm: Farm, secret: str | None) -> Caller:
    admin = farm.settings.admin_token
    if secret and admin and compare_digest(secret.encode(errors="replace"), admin.get_secret_value().encode()):
        return Caller(tokens.ADMIN, Scope.ADMIN)
    token = tokens.find(farm.database, secret) if secret else None
    if token:
        if token.revoked_at:
            raise _unauthorised(f"The token {token.name!r} has been revoked.")
        if token.expires_at and token.expires_at <= datetime.now(UTC):
            raise _unauthorised(f"The token {token.name!r} expired on {token.expires_at:%Y-%m-%d at %H:%M} UTC.")
        return Caller(token.name, token.scope)
    if not needs_tokens(farm):
        return Caller(tokens.ANONYMOUS, Scope.ADMIN)
    if not secret and farm.settings.anonymous_read:
        return Caller(tokens.ANONYMOUS, Scope.READ)
    raise _unauthorised(f"This farm {'does not know that' if secret else 'needs a'} token.")


def _unauthorised(cause: str) -> HTTPException:
    advice = "Send a valid one as `Authorization: Bearer`, or set TFFARM_TOKEN."
    return HTTPException(401, f"{cause} {advice}", {"WWW-Authenticate": "Bearer"})


def _requiring(scope: Scope) -> Callable[..., Caller]:
    def dependency(farm: FarmDep, bearer: _Bearer) -> Caller:
        return authorise(farm, bearer.credentials if bearer else None, scope)

    return dependency


Reader = Annotated[Caller, Depends(_requiring(Scope.READ))]
Builder = Annotated[Caller, Depends(_requiring(Scope.BUILD))]
Admin = Annotated[Caller, Depends(_requiring(Scope.ADMIN))]

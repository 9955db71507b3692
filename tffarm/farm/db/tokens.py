"""Access tokens. A secret has 256 random bits, so one round of SHA-256 protects it, and can be looked up by index."""

import hashlib
import secrets
from datetime import timedelta

from sqlalchemy import bindparam, select, update
from sqlalchemy.exc import IntegrityError

from tffarm.errors import ConflictError, NotFoundError
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import TokenRow, now
from tffarm.results import NewToken, Scope, Token

ADMIN = "admin"
"""The submitter's name of a caller that presents TFFARM_ADMIN_TOKEN."""
ANONYMOUS = "anonymous"

# Every request runs one of these, so they are built only once.
_BY_DIGEST = select(TokenRow).where(TokenRow.sha256 == bindparam("sha256"))
_ANY = select(TokenRow.sha256).limit(1)


def create(database: Database, name: str, scope: Scope, lifetime: timedelta | None) -> NewToken:
    if name in (ADMIN, ANONYMOUS):
        raise ConflictError(f"The name {name!r} is the farm's own. Choose another.")
    secret = f"tffarm_{secrets.token_urlsafe(32)}"
    created_at = now()
    token = Token(
        name=name,
        scope=scope,
        created_at=created_at,
        expires_at=created_at + lifetime if lifetime else None,
        revoked_at=None,
    )
    try:
        with database.begin() as session:
            session.add(TokenRow(sha256=_digest(secret), **token.model_dump()))
    except IntegrityError as error:
        raise ConflictError(f"There is already a token named {name!r}. Revoke it, or choose another name.") from error
    return NewToken(secret=secret, **token.model_dump())


def revoke(database: Database, name: str) -> Token:
    current = update(TokenRow).where(TokenRow.name == name, TokenRow.revoked_at.is_(None))
    with database.begin() as session:
        row = session.scalar(current.values(revoked_at=now()).returning(TokenRow))
        if row is None:
            raise NotFoundError(f"There is no token {name!r} to revoke. `tffarm token list` lists them.")
        return _token(row)


def find(database: Database, secret: str) -> Token | None:
    """Return the token with this secret, even if it has expired or been revoked."""
    with database() as session:
        row = session.scalar(_BY_DIGEST, {"sha256": _digest(secret)})
        return _token(row) if row else None


def every(database: Database) -> list[Token]:
    with database() as session:
        return [_token(row) for row in session.scalars(select(TokenRow).order_by(TokenRow.created_at))]


def any_made(database: Database) -> bool:
    """Whether a token was ever created. Revoked tokens count, so that revoking the last does not open the farm."""
    with database() as session:
        return session.connection().scalar(_ANY) is not None


def _token(row: TokenRow) -> Token:
    return Token.model_validate(row, from_attributes=True)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

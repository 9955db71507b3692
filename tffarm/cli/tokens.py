"""`tffarm token`."""

import os
import re
import sys
from datetime import UTC, datetime
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from tffarm.cli import options
from tffarm.cli.admin_connection import as_admin, is_remote
from tffarm.cli.services import DataDir
from tffarm.errors import InvalidInputError
from tffarm.results import Scope, Token, TokenList

app = typer.Typer()
commands = typer.Typer(help="Make, list and revoke access tokens.", no_args_is_help=True)
app.add_typer(commands, name="token")

Name = Annotated[str, typer.Argument(help="Who it is for. Quotas and fair scheduling go by this name.")]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@commands.command()
def create(
    name: Name,
    scope: Annotated[Scope, typer.Option(help="Each scope includes those before it.")] = Scope.BUILD,
    expires: Annotated[str | None, typer.Option(metavar="AFTER", help="Such as 90d or 12h. By default never.")] = None,
    data_dir: DataDir = None,
    as_json: options.Json = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    seconds = None if expires is None else _seconds(expires)
    with as_admin(data_dir, may_create=True) as client:
        token = client.admin.create_token(name, scope, expires_in=seconds)
    if is_remote(data_dir) and not os.environ.get("TFFARM_TOKEN") and scope != Scope.ADMIN:
        print("The farm now needs tokens. To manage them, use --data-dir on its own machine.", file=sys.stderr)
    if as_json:
        print(token.model_dump_json(indent=2))
    else:
        print(f"The token {token.name!r}, with the scope {token.scope}. Keep it now:", file=sys.stderr)
        print(token.secret)


@commands.command("list")
def list_tokens(data_dir: DataDir = None, as_json: options.Json = False) -> None:
    """List the tokens, oldest first."""
    with as_admin(data_dir) as client:
        listed = TokenList(tokens=client.admin.tokens())
    if as_json:
        print(listed.model_dump_json(indent=2))
        return
    table = Table("Name", "Scope", "Created", "State", box=None, pad_edge=False)
    for token in listed.tokens:
        table.add_row(token.name, token.scope, _date(token.created_at), _state(token))
    Console(markup=False).print(table)


@commands.command()
def revoke(name: Name, data_dir: DataDir = None, as_json: options.Json = False) -> None:
    """Refuse a token from now on. Its name can then be used again."""
    with as_admin(data_dir) as client:
        token = client.admin.revoke_token(name)
    print(token.model_dump_json(indent=2) if as_json else f"Revoked the token {token.name!r}.")


def _seconds(text: str) -> int:
    match = re.fullmatch(r"(\d+)([smhd])", text)
    if not match:
        raise InvalidInputError(f"--expires takes a number and one of s, m, h and d, such as 90d, not {text!r}.")
    return int(match[1]) * _SECONDS[match[2]]


def _state(token: Token) -> str:
    if token.revoked_at:
        return f"revoked {_date(token.revoked_at)}"
    if token.expires_at:
        return f"{'expired' if token.expires_at <= datetime.now(UTC) else 'valid until'} {_date(token.expires_at)}"
    return "valid"


def _date(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"

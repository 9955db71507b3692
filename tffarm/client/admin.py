"""The routes that need the scope `admin`, as `Client.admin` offers them."""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from tffarm.client.http import Client, build_path
from tffarm.results import Build, Collection, NewToken, Token, TokenList, Verification


@dataclass(frozen=True)
class AdminClient:
    client: Client

    def create_token(self, name: str, scope: str = "build", *, expires_in: float | None = None) -> NewToken:
        """`expires_in` is in seconds."""
        wanted = {"name": name, "scope": scope, "expires_in": expires_in}
        return self.client.call(NewToken, "POST", "/v1/tokens", json=wanted)

    def tokens(self) -> list[Token]:
        return self.client.call(TokenList, "GET", "/v1/tokens").tokens

    def revoke_token(self, name: str) -> Token:
        return self.client.call(Token, "DELETE", f"/v1/tokens/{quote(name, safe='') or '-'}")

    def pin(self, build: Build | str) -> Build:
        return self.client.call(Build, "PUT", f"{build_path(build)}/pin")

    def unpin(self, build: Build | str) -> Build:
        return self.client.call(Build, "DELETE", f"{build_path(build)}/pin")

    def gc(self, *, max_size: int | None = None, dry_run: bool = False) -> Collection:
        params = {"dry_run": dry_run, **({} if max_size is None else {"max_size": max_size})}
        return self.client.call(Collection, "POST", "/v1/storage/gc", params=params)

    def verify(self, *, dry_run: bool = False) -> Iterator[Verification]:
        """A report for each part of the store, which is checked only as the reports are read."""
        after: str | None = ""
        while after is not None:
            params = {"after": after, "dry_run": dry_run}
            yield (part := self.client.call(Verification, "POST", "/v1/storage/verify", params=params))
            after = part.next

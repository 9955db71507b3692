"""What is refused before any route sees it: other sites' requests, and bodies past the limit."""

import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tffarm.settings import Settings
from tffarm_api.problems import problem


class RequestGuard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._hosts = {host.lower() for host in settings.allowed_hosts}
        self._limit = settings.max_upload_size
        self._too_large = f"The upload passes the limit of {self._limit:,} bytes. Leave out data and build products."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._limit:
                raise HTTPException(413, self._too_large)
            return message

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive_within_limit, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # A page elsewhere can point a name of its own at this address, and so count as the same origin.
        if not self._hosts & {"*", re.sub(r":\d+$", "", host)}:
            return problem(400, f"This farm does not answer to the host {host!r}. See TFFARM_ALLOWED_HOSTS.")
        if "origin" in headers and headers["origin"].lower().partition("://")[2] != host:
            return problem(403, f"This farm takes no requests from pages of the origin {headers['origin']!r}.")
        if int(headers.get("content-length", 0)) > self._limit:
            return problem(413, self._too_large)
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return problem(400, "The address holds a NUL character.")
        return None

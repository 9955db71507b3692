"""Middleware that refuses requests before routing: unknown hosts, foreign origins and oversized bodies."""

import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tffarm.settings import Settings
from tffarm_api.bodies import is_multipart, text_limit_error
from tffarm_api.problems import problem
from tffarm_api.routes.tensorflows import UPLOAD_PATH


class RequestGuard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._hosts = {host.lower() for host in settings.allowed_hosts}
        self._upload_limit = settings.max_upload_size
        self._text_limit = settings.max_text_size
        self._tensorflow_limit = settings.max_tensorflow_size

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit, too_large = self._limit(scope)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        await (self._refusal(scope, limit, too_large) or self._app)(scope, receive_within_limit, send)

    def _limit(self, scope: Scope) -> tuple[int, str]:
        """Return the body's size limit, and the message for exceeding it.

        Text has its own limit: files go to disk, but parsed text takes many times its size in memory.
        """
        if scope["path"] == UPLOAD_PATH:
            limit = self._tensorflow_limit
            return limit, f"The upload passes the limit of {limit:,} bytes (TFFARM_MAX_TENSORFLOW_SIZE)."
        has_files = scope["method"] == "PUT" or is_multipart(Headers(scope=scope))
        if has_files or self._upload_limit <= self._text_limit:
            limit = self._upload_limit
            return limit, f"The upload passes the limit of {limit:,} bytes. Leave out data and build products."
        return self._text_limit, str(text_limit_error(self._text_limit))

    def _refusal(self, scope: Scope, limit: int, too_large: str) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # This stops DNS rebinding: another site could point its own name at this address, and so be the same origin.
        if not self._hosts & {"*", re.sub(r":\d+$", "", host)}:
            return problem(400, f"This farm does not answer to the host {host!r}. See TFFARM_ALLOWED_HOSTS.")
        if "origin" in headers and headers["origin"].lower().partition("://")[2] != host:
            return problem(403, f"This farm takes no requests from pages of the origin {headers['origin']!r}.")
        if int(headers.get("content-length", 0)) > limit:
            return problem(413, too_large)
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return problem(400, "The address holds a NUL character.")
        return None

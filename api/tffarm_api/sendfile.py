"""Sending a large file as nginx does, by having the kernel copy it to the connection. ASGI has no way to ask for that.

So the response takes the connection over from uvicorn once the headers are out, and closes it afterwards.
"""

import asyncio
import logging
import os
import select
import time
from contextlib import closing, suppress

import anyio
from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from tffarm.errors import UnavailableError
from tffarm.farm.db.database import DATABASE_ERRORS
from tffarm.farm.storage.store import BlobFile

_HELD_BACK_BYTES = 64 << 10
_SECONDS_PER_TURN = 0.1
_MILLISECONDS_FOR_CLIENT = 10

logger = logging.getLogger(__name__)


class Protocol(H11Protocol):
    """uvicorn's HTTP, with each request's transport in its state."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {**self.app_state, "transport": transport}


class SendfileResponse(Response):
    """A range of a blob's file. Its last bytes are sent only once the file has passed its check."""

    def __init__(self, file: BlobFile, part: range, status: int, headers: dict[str, str], media_type: str) -> None:
        super().__init__(None, status, headers | {"Connection": "close"}, media_type)
        self._file = file
        self._part = part

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        transport: asyncio.Transport = scope["state"]["transport"]
        with closing(self._file):
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            while not transport.is_closing() and transport.get_write_buffer_size():
                await asyncio.sleep(0.01)
            if not transport.is_closing():
                await self._send_body(os.dup(transport.get_extra_info("socket").fileno()))
        transport.close()
        while (await receive())["type"] != "http.disconnect":
            pass

    async def _send_body(self, connection: int) -> None:
        try:
            with suppress(ConnectionError, TimeoutError):
                await self._send(connection, self._part[:-_HELD_BACK_BYTES])
                await run_in_threadpool(self._file.require_sound)
                await self._send(connection, self._part[-_HELD_BACK_BYTES:])
        except (UnavailableError, OSError, *DATABASE_ERRORS) as error:
            # The connection closes short of Content-Length, which every client takes for a failure.
            logger.error("A download was broken off: %s", error)
        finally:
            os.close(connection)

    async def _send(self, connection: int, part: range) -> None:
        while part:
            await anyio.wait_writable(connection)
            # The disk may be slow, so this takes a thread. A slow client holds none.
            turn = asyncio.get_running_loop().run_in_executor(None, self._send_for_a_turn, connection, part)
            try:
                part = await asyncio.shield(turn)
            except asyncio.CancelledError:
                # The descriptors must stay open for as long as the thread uses them.
                await asyncio.wait([turn])
                raise

    def _send_for_a_turn(self, connection: int, part: range) -> range:
        """Send for as long as the client keeps up, and return what is left."""
        writable, deadline = select.poll(), time.monotonic() + _SECONDS_PER_TURN
        writable.register(connection, select.POLLOUT)
        while part and time.monotonic() < deadline and writable.poll(_MILLISECONDS_FOR_CLIENT):
            with suppress(BlockingIOError):
                sent = os.sendfile(connection, self._file.descriptor, part.start, len(part))
                if not sent:
                    raise UnavailableError("The blob's file has become shorter.")
                part = part[sent:]
        return part

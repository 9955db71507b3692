"""The embedded farm's sessions with its commands, which decide how long it stays.

A session is one connection. The farm greets with a line `IDENTITY TOKEN OTHER_SESSIONS`. The command may then send
`submitted BUILD SUBMISSION` for each of its requests, or `leave`, which asks the farm to end once no session is left.
"""

import logging
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from tffarm.farm.db import submissions, tokens
from tffarm.farm.db.database import DATABASE_ERRORS, cause_of
from tffarm.farm.instance import Farm

_POLL_SECONDS = 0.5

logger = logging.getLogger(__name__)


@dataclass
class _Session:
    received: bytearray = field(default_factory=bytearray)

    @property
    def asks_to_leave(self) -> bool:
        return self.received.endswith(b"leave\n")

    @property
    def submissions(self) -> list[tuple[str, int]]:
        lines = (line.split() for line in self.received.decode().split("\n")[:-1])
        return [(words[1], int(words[2])) for words in lines if words[0] == "submitted"]


class Sessions:
    """Answers the commands that connect to the socket `path`. A farm that is no longer fit has no identity."""

    def __init__(self, farm: Farm, path: Path, *, identity: str, token: str, is_fit: Callable[[], bool]) -> None:
        self._farm = farm
        self._path = path
        self._inode = self._inode_of_path()
        self._identity = identity
        self._token = token
        self._is_fit = is_fit
        self._open: dict[socket.socket, _Session] = {}

    def serve(self, listener: socket.socket, first: socket.socket, stop: Event) -> None:
        """Return when the farm should end: it is idle, is asked to, has lost its folder, or `stop` is set.

        `first` is the connection of the command that has started it.
        """
        idle_since = time.monotonic()
        with listener, selectors.DefaultSelector() as selector:
            selector.register(listener, selectors.EVENT_READ)
            selector.register(self._greet(first, self._identity), selectors.EVENT_READ)
            while not stop.is_set() and self._inode_of_path() == self._inode:
                ready = [key.fileobj for key, _ in selector.select(_POLL_SECONDS)]
                for connection in [connection for connection in self._open if connection in ready]:
                    if not self._receive(connection):
                        selector.unregister(connection)
                        self._end(connection)
                if listener in ready:
                    identity = self._identity if self._is_fit() else "unfit"
                    selector.register(self._greet(listener.accept()[0], identity), selectors.EVENT_READ)
                if ready or self._commands:
                    idle_since = time.monotonic()
                is_idle = time.monotonic() - idle_since >= self._farm.settings.idle_seconds
                if not self._commands and (self._open or is_idle):
                    break
        # Whoever asked the farm to leave learns from the end of its connection that the process has ended.
        for connection in self._open:
            connection.detach()

    @property
    def _commands(self) -> int:
        return sum(not session.asks_to_leave for session in self._open.values())

    def _greet(self, connection: socket.socket, identity: str) -> socket.socket:
        with suppress(ConnectionError):
            connection.sendall(f"{identity} {self._token} {self._commands}\n".encode())
        self._open[connection] = _Session()
        return connection

    def _receive(self, connection: socket.socket) -> bool:
        """Read what a command has sent. Return False once it has ended."""
        with suppress(ConnectionError):
            data = connection.recv(1 << 16)
            self._open[connection].received += data
            return bool(data)
        return False

    def _end(self, connection: socket.socket) -> None:
        """Withdraw the requests of a command that has ended. If it was killed, they may be unfinished."""
        connection.close()
        try:
            for build_id, submission in self._open.pop(connection).submissions:
                submissions.cancel(self._farm.database, build_id, tokens.ADMIN, only=submission)
        except DATABASE_ERRORS as error:
            logger.warning("Cannot cancel the builds of a command that has ended: %s", cause_of(error))

    def _inode_of_path(self) -> int | None:
        with suppress(OSError):
            return self._path.stat().st_ino
        return None

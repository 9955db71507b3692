"""The embedded farm's sessions with its commands, which decide how long it stays.

A session is one connection. The farm greets with a line `IDENTITY TOKEN OTHER_SESSIONS`. The command may then send
`submitted BUILD SUBMISSION` for each of its requests, or `leave`, which asks the farm to end once no session is left.
"""

import logging
import selectors
import socket
import time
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
    """Answers the commands that connect to `listener`, whose socket is the file `path`."""

    def __init__(self, farm: Farm, listener: socket.socket, path: Path, *, identity: str, token: str) -> None:
        self._farm = farm
        self._listener = listener
        self._path = path
        self._inode = self._inode_of_path()
        self._greeting = f"{identity} {token}"
        self._open: dict[socket.socket, _Session] = {}

    def serve(self, stop: Event) -> None:
        """Return when the farm should end: it is idle, is asked to, has lost its folder, or `stop` is set."""
        idle_since = time.monotonic()
        with self._listener, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while not stop.is_set() and self._inode_of_path() == self._inode:
                ready = [key.fileobj for key, _ in selector.select(_POLL_SECONDS)]
                for connection in [connection for connection in self._open if connection in ready]:
                    if not self._receive(connection):
                        selector.unregister(connection)
                        self._end(connection)
                if self._listener in ready:
                    selector.register(self._greet(), selectors.EVENT_READ)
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

    def _greet(self) -> socket.socket:
        connection, _ = self._listener.accept()
        with suppress(ConnectionError):
            connection.sendall(f"{self._greeting} {self._commands}\n".encode())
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

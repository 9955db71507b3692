"""The way from the driver to the worker's caches: a socket in the sandbox, and a program that passes its messages on.

That program's standard input and output lead to the worker, so the sandbox needs no network or mount.
"""

import os
import select
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from tffarm_worker.toolchain.driver.caches.packing import LENGTH, pack, unpack


class Worker:
    """The worker, as the driver reaches it. If the build has ended the relay, every answer is empty."""

    def __init__(self, address: str) -> None:
        self._address = address

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self.send({"action": "get", "keys": keys}) if keys else {}

    def put(self, entries: Mapping[str, bytes]) -> None:
        if entries:
            self.send({"action": "put"}, entries)

    def send(self, request: Mapping[str, object], parts: Mapping[str, bytes] = {}) -> dict[str, bytes]:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection, _short(self._address) as address:
            connection.connect(address)
            connection.sendall(pack(request, parts))
            connection.shutdown(socket.SHUT_WR)
            if answer := _read_all(connection):
                return unpack(answer)[1]
        return {}


def serve(address: str) -> None:
    """Pass on one message at a time, until standard input ends. An empty one says that the socket is ready."""
    with socket.socket(socket.AF_UNIX) as listener, _short(address) as path:
        listener.bind(path)
        listener.listen(socket.SOMAXCONN)
        _tell_worker(b"")
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with suppress(OSError), listener.accept()[0] as connection:
                if request := _read_all(connection):
                    _tell_worker(request)
                    length = sys.stdin.buffer.read(LENGTH.size)
                    connection.sendall(sys.stdin.buffer.read(LENGTH.unpack(length)[0]) if length else b"")


def _tell_worker(message: bytes) -> None:
    sys.stdout.buffer.write(LENGTH.pack(len(message)) + message)
    sys.stdout.buffer.flush()


def _read_all(connection: socket.socket) -> bytes:
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


@contextmanager
def _short(address: str) -> Iterator[str]:
    """Yield a short path to a socket, since an address holds only 107 bytes."""
    folder, _, name = address.rpartition("/")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)

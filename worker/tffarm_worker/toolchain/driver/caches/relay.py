"""The driver's messages to the worker's caches, which its server passes on."""

import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from tffarm_worker.toolchain.driver.caches.packing import pack, unpack


class Worker:
    """The worker, as the driver reaches it. If the build has ended the server, every answer is empty."""

    def __init__(self, address: str) -> None:
        self._address = address

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self.send({"action": "get", "keys": keys}) if keys else {}

    def put(self, entries: Mapping[str, bytes]) -> None:
        if entries:
            self.send({"action": "put"}, entries)

    def send(self, request: Mapping[str, object], parts: Mapping[str, bytes] = {}) -> dict[str, bytes]:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection, short_address(self._address) as address:
            connection.connect(address)
            connection.sendall(pack(request, parts))
            connection.shutdown(socket.SHUT_WR)
            if answer := read_all(connection):
                return unpack(answer)[1]
        return {}


def read_all(connection: socket.socket) -> bytes:
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


@contextmanager
def short_address(address: str) -> Iterator[str]:
    """Yield a short path to a socket, since an address holds only 107 bytes."""
    folder, _, name = address.rpartition("/")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)

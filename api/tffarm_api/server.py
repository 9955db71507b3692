"""Running uvicorn. The socket is bound first, so that its address is known and a port in use is a clear error."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn

from tffarm.errors import InvalidInputError
from tffarm.farm.instance import Farm
from tffarm_api.access import needs_tokens
from tffarm_api.app import create_app
from tffarm_api.sendfile import Protocol

_SECONDS_TO_FINISH_REQUESTS = 5


@contextmanager
def listening(farm: Farm, host: str, port: int) -> Iterator[socket.socket]:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InvalidInputError(f"Cannot listen on {host} port {port}: {error.strerror}.") from error
    with listener:
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback and not needs_tokens(farm):
            raise InvalidInputError(
                f"Anyone who reaches {host} could run code here. "
                "First set TFFARM_ADMIN_TOKEN, or make a token with `tffarm token create`."
            )
        # Without TCP_NODELAY, small responses stall for 40 ms. asyncio sets it only on sockets that it made itself.
        # Accepted connections inherit it from the listener.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://{f'[{address}]' if ':' in address else address}:{port}"


@contextmanager
def serving(farm: Farm, listener: socket.socket) -> Iterator[None]:
    """Serve the API in a background thread. Only the embedded farm listens on a Unix socket."""
    config = uvicorn.Config(
        create_app(farm, is_embedded=listener.family == socket.AF_UNIX),
        http=Protocol,
        log_config=None,
        lifespan="off",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH_REQUESTS,
    )
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([listener],), name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()

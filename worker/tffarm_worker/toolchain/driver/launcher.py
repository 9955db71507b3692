"""The script behind each compiler's name: `launcher.py DRIVER_FOLDER ARGUMENT...`.

Loading the driver takes several times as long as a cached object does. So this hands the call to the server, which has
it loaded, and runs the driver itself only where that cannot be. It imports nothing that is slow to load.
"""

import _socket
import marshal
import os
import resource
import sys

SOCKET = "calls.sock"
DECLINED = b"declined"


def surroundings() -> tuple[tuple[int, ...], ...]:
    """Return what a caller and the server must have alike. Bazel may give an action a /tmp of its own."""
    return resource.getrlimit(resource.RLIMIT_STACK), os.stat("/tmp")[1:3]  # noqa: PTH116


def main(folder: str, arguments: list[str]) -> int:
    # Such a path names a file that only this process has open.
    is_movable = not any("/dev/fd/" in word or "/proc/self/" in word for word in arguments)
    answer = _call_server(folder, arguments) if is_movable else DECLINED
    if answer != DECLINED:
        return int(answer or 1)
    import runpy

    sys.argv = [folder, *arguments]
    runpy.run_path(folder, run_name="__main__")
    return 0


def _call_server(folder: str, arguments: list[str]) -> bytes:
    connection = _socket.socket(_socket.AF_UNIX)
    os.umask(umask := os.umask(0))
    try:
        call = marshal.dumps((surroundings(), os.getcwd(), umask, dict(os.environ), arguments))  # noqa: PTH109
        # The address of a socket holds only 107 bytes.
        connection.connect(f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}/{SOCKET}")
        streams = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in range(3))
        connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        connection.sendall(call)
        connection.shutdown(_socket.SHUT_WR)
        return connection.recv(len(DECLINED))
    except OSError:
        return DECLINED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))

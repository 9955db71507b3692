"""The driver's server, which runs in a sandbox beside a build tool.

It forks a loaded driver for each call from `launcher.py`. It also passes the messages about the caches on to the
worker, over its standard output and input, so the sandbox needs no network or mount. It ends with its standard input.
"""

import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from threading import Thread

from tffarm_worker.toolchain.driver import launcher
from tffarm_worker.toolchain.driver.caches.packing import LENGTH
from tffarm_worker.toolchain.driver.caches.relay import read_all, short_address


def serve(folder: str, caches_socket: str) -> None:
    calls, caches = _listen(f"{folder}/{launcher.SOCKET}"), _listen(caches_socket)
    # The build may start now. Its first call waits for the driver to load.
    _tell_worker(b"")
    runpy.run_path(f"{folder}/__main__.py")
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in (ready := select.select([calls, caches, sys.stdin], [], [])[0]):
        if caches in ready:
            with suppress(OSError), caches.accept()[0] as connection:
                _relay(connection)
        if calls in ready:
            with suppress(OSError), calls.accept()[0] as connection:
                if not os.fork():
                    try:
                        calls.close()
                        caches.close()
                        connection.sendall(_run_driver(folder, connection))
                    finally:
                        os._exit(0)


def _listen(path: str) -> socket.socket:
    with short_address(path) as address:
        return socket.create_server(address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)


def _relay(connection: socket.socket) -> None:
    if request := read_all(connection):
        _tell_worker(request)
        length = sys.stdin.buffer.read(LENGTH.size)
        connection.sendall(sys.stdin.buffer.read(LENGTH.unpack(length)[0]) if length else b"")


def _tell_worker(message: bytes) -> None:
    sys.stdout.buffer.write(LENGTH.pack(len(message)) + message)
    sys.stdout.buffer.flush()


def _run_driver(folder: str, connection: socket.socket) -> bytes:
    """Take the caller's place, run the driver, and return the answer: its exit status."""
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    surroundings, working_folder, umask, variables, arguments = marshal.loads(read_all(connection))
    if surroundings != launcher.surroundings() or not Path(working_folder).is_dir():
        return launcher.DECLINED
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(working_folder)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(variables)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)
    Thread(target=_end_with_caller, args=(connection,), daemon=True).start()
    sys.argv = [folder, *arguments]
    try:
        runpy.run_path(f"{folder}/__main__.py", run_name="__main__")
    except SystemExit as end:
        return str(end.code).encode()
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return b"1"


def _end_with_caller(connection: socket.socket) -> None:
    """Kill the driver and its compiler if the build kills their caller, as `timeout` does."""
    hangup = select.poll()
    hangup.register(connection, select.POLLHUP)
    hangup.poll()
    os.killpg(0, signal.SIGKILL)

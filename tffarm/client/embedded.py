"""A command's end of the embedded farm, which is the one background farm of a data folder.

The farm listens on two Unix sockets, in a folder that only its user can enter. One serves the API. On the other, each
command holds a session for as long as it runs: `tffarm/farm/sessions.py` has that protocol.
"""

import os
import platform
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from tffarm.client.http import Client, Sources
from tffarm.client.identity import farm_folder, farm_identity
from tffarm.disk.folders import default_data_dir, using_data_dir
from tffarm.errors import FarmError, InvalidInputError, UnavailableError
from tffarm.results import Build

_API, _SESSIONS, _LOG = "api.sock", "sessions.sock", "farm.log"
_NO_FARM = "TFFARM_URL names no farm, and one could not be started here."
# Nothing restarts this farm while a command waits for it.
_OUTAGE_SECONDS = 10


@contextmanager
def embedded_farm() -> Iterator[Client]:
    """Yield a client of the data folder's farm. It is started, or replaced if its code or settings differ."""
    _require_for_a_farm(require_worker_platform)
    identity = farm_identity()
    with closing(_Home(may_create=True)) as home:
        while (session := home.join() or home.start(identity)).identity != identity:
            with closing(session):
                from tffarm.settings import read_settings

                _require_for_a_farm(read_settings)
                session.dismiss_farm("must be replaced, since its code, settings or sandbox have changed")
        with closing(session), _SessionClient(home.address(_API), session) as client:
            yield client


@contextmanager
def running_farm() -> Iterator[Client | None]:
    """Yield a client of the data folder's farm, or None unless that is running with this command's identity."""
    _require_for_a_farm(require_worker_platform)
    with _session_if_running() as (home, session):
        if home and session and session.identity == farm_identity():
            with _SessionClient(home.address(_API), session) as client:
                yield client
            return
    yield None


def is_farm_running() -> bool:
    with _session_if_running() as (_, session):
        return session is not None


def stop_farm() -> bool:
    """Stop the data folder's farm, once its commands have ended. Return whether it was running."""
    with _session_if_running() as (_, session):
        if session:
            session.dismiss_farm("is in use")
        return session is not None


def require_worker_platform() -> None:
    """Refuse a machine that cannot run a worker. Call this before importing the worker, which could fail there."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise InvalidInputError(
            f"A worker needs Linux on x86_64, where its compilers run, and this is {system} on {machine}. "
            "Set TFFARM_URL to a farm on such a machine: it builds for the other platforms too."
        )


def _require_for_a_farm(check: Callable[[], object]) -> None:
    try:
        check()
    except InvalidInputError as error:
        raise UnavailableError(f"{_NO_FARM} {error}") from error


class _Session:
    """This command's session. The farm stays while one is open, and cancels what a closed one left unfinished."""

    def __init__(self, connection: socket.socket) -> None:
        """Raises ConnectionError if the farm ends without a greeting."""
        self._connection = connection
        with connection.makefile() as lines:
            greeting = lines.readline().split()
        if not greeting:
            raise ConnectionResetError
        self.identity, self.token = greeting[:2]
        self._has_other_commands = greeting[2] != "0"

    def note(self, build: Build) -> None:
        with suppress(ConnectionError):
            self._connection.sendall(f"submitted {build.id} {build.submission}\n".encode(), socket.MSG_NOSIGNAL)

    def dismiss_farm(self, reason: str) -> None:
        """Ask the farm to leave once no command uses it, and wait until its process has ended."""
        if self._has_other_commands:
            print(f"The embedded farm {reason}. Waiting for its other commands to end.", file=sys.stderr)
        with suppress(ConnectionError):
            self._connection.sendall(b"leave\n", socket.MSG_NOSIGNAL)
            self._connection.recv(1)

    def close(self) -> None:
        self._connection.close()


class _SessionClient(Client):
    def __init__(self, address: str, session: _Session) -> None:
        super().__init__("http://localhost", session.token, outage_seconds=_OUTAGE_SECONDS, unix_socket=address)
        self.url = "the embedded farm's socket"
        self._session = session

    def submit(self, request: Mapping[str, Any], sources: Sources | None = None, *, wait: float = 0) -> Build:
        build = super().submit(request, sources, wait=wait)
        if not build.state.has_ended:
            self._session.note(build)
        return build


class _Home:
    """The folder with the farm's sockets and log."""

    def __init__(self, *, may_create: bool) -> None:
        self._data_dir = Path(os.environ.get("TFFARM_DATA_DIR") or default_data_dir()).resolve()
        # Hosts that share a home folder cannot reach each other's sockets.
        self._path = self._data_dir / f"embedded-{os.getuid()}-{socket.gethostname()}"
        if may_create:
            with using_data_dir(self._data_dir, UnavailableError):
                self._path.mkdir(mode=0o700, exist_ok=True)
        self._descriptor = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        if os.fstat(self._descriptor).st_uid != os.getuid():
            self.close()
            raise FarmError(f"{self._path} belongs to another user. Remove it, or name another TFFARM_DATA_DIR.")
        os.fchmod(self._descriptor, 0o700)

    def address(self, name: str) -> str:
        """Return a short path to a socket, since an address holds only 107 bytes."""
        return f"/proc/self/fd/{self._descriptor}/{name}"

    def join(self) -> _Session | None:
        """Open a session with the farm, if it is running or starting."""
        with suppress(ConnectionError, FileNotFoundError):
            return self._greeted(self._connect())
        return None

    def start(self, identity: str) -> _Session:
        """Start the farm, unless another command has just done so, and open a session."""
        while True:
            with self._locked():
                try:
                    connection, is_own = self._connect(), False
                except (ConnectionError, FileNotFoundError):
                    connection, is_own = self._spawn(identity), True
            try:
                return self._greeted(connection)
            except ConnectionError as error:
                if is_own:
                    cause = (self._path / _LOG).read_text(errors="replace").strip().removeprefix("error: ")
                    raise UnavailableError(f"{_NO_FARM} {cause}".strip()) from error

    def close(self) -> None:
        os.close(self._descriptor)

    def _spawn(self, identity: str) -> socket.socket:
        """Start a farm on new sockets. Return the first connection to it, so that it finds a session waiting."""
        with ExitStack() as stack:
            descriptors = [stack.enter_context(self._listen(name)).fileno() for name in (_API, _SESSIONS)]
            connection = self._connect()
            arguments = [identity, str(self._path / _SESSIONS), *map(str, descriptors)]
            # The farm must hold none of this command's pipes, whose readers would wait for it. It is no child of this
            # process either, and has its own session so that a Ctrl-C does not reach it.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", "tffarm", "embedded", *arguments],
                cwd=farm_folder(),
                env=os.environ | {"TFFARM_DATA_DIR": str(self._data_dir)},
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context((self._path / _LOG).open("wb")),
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                start_new_session=True,
                check=True,
            )
        return connection

    def _listen(self, name: str) -> socket.socket:
        (self._path / name).unlink(missing_ok=True)
        return socket.create_server(self.address(name), family=socket.AF_UNIX, backlog=socket.SOMAXCONN)

    def _connect(self) -> socket.socket:
        with ExitStack() as unless_connected:
            connection = unless_connected.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(self.address(_SESSIONS))
            unless_connected.pop_all()
        return connection

    def _greeted(self, connection: socket.socket) -> _Session:
        with ExitStack() as unless_greeted:
            session = _Session(unless_greeted.enter_context(connection))
            unless_greeted.pop_all()
        return session

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        with FileLock(self._path / "start.lock"):
            yield


@contextmanager
def _session_if_running() -> Iterator[tuple[_Home | None, _Session | None]]:
    with ExitStack() as stack:
        home = session = None
        with suppress(FileNotFoundError):
            home = stack.enter_context(closing(_Home(may_create=False))) if sys.platform == "linux" else None
        if home and (session := home.join()):
            stack.callback(session.close)
        yield home, session

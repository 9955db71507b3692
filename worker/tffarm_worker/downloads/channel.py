"""The worker's end of the channel, which is the standard input and output of one command in a sandbox."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from queue import Empty, Full, Queue
from threading import Event

from tffarm.errors import InvalidInputError
from tffarm.targets.downloads import DownloadError
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import Outcome, Shell
from tffarm_worker.downloads import proxy
from tffarm_worker.downloads.downloader import Downloader
from tffarm_worker.downloads.proxy import HEADER, Kind, frame
from tffarm_worker.sandboxes.sandbox import Sink

_FOLDER = "channel"
_DOWNLOADS_AT_ONCE = 8
_MAX_REQUESTS = 10_000
_MAX_FRAME_BYTES = 1 << 17
_POLL_SECONDS = 0.1


class Channel:
    """Runs commands whose HTTP clients get their downloads from the worker. The sandbox still has no network."""

    def __init__(self, shell: Shell, python: PurePosixPath, downloader: Downloader, journal: Journal) -> None:
        self._shell = shell
        self._python = python
        self._downloader = downloader
        self._journal = journal
        self._folder = shell.work / _FOLDER
        shell.copy_into({"proxy.py": Path(proxy.__file__)}, _FOLDER)

    @property
    def java_options(self) -> list[str]:
        """The options that make a JVM trust the proxy."""
        return [
            f"-Djavax.net.ssl.trustStore={self._folder / proxy.JAVA_TRUST_STORE}",
            f"-Djavax.net.ssl.trustStorePassword={proxy.JAVA_TRUST_STORE_PASSWORD}",
        ]

    def run(self, argv: Sequence[str | PurePosixPath], *, cwd: str, env: Mapping[str, str], stdout: Sink) -> Outcome:
        connection = _Connection(self._downloader, self._journal, stdout)
        words = [self._python, "-I", self._folder / "proxy.py", *argv]
        try:
            return self._shell.run(words, cwd=cwd, env=env, stdin=connection.answers(), stdout=connection.feed)
        finally:
            connection.close()


class _ClosedError(Exception):
    """The command has ended."""


class _Connection:
    """Reads one command's frames, which its own code could have written, and answers the requests among them."""

    def __init__(self, downloader: Downloader, journal: Journal, output: Sink) -> None:
        self._downloader = downloader
        self._journal = journal
        self._output = output
        self._unread = bytearray()
        self._requests = 0
        self._unsent: Queue[bytes] = Queue(_DOWNLOADS_AT_ONCE)
        self._closed = Event()
        self._pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, "download")

    def feed(self, data: bytes) -> None:
        self._unread += data
        while len(self._unread) >= HEADER.size:
            number, kind, length = HEADER.unpack_from(self._unread)
            if kind not in (Kind.OUTPUT, Kind.REQUEST) or length > _MAX_FRAME_BYTES:
                raise InvalidInputError("Something in the build has damaged its channel to the worker.")
            if len(self._unread) < HEADER.size + length:
                return
            payload = bytes(self._unread[HEADER.size : HEADER.size + length])
            del self._unread[: HEADER.size + length]
            if kind == Kind.OUTPUT:
                self._output(payload)
            else:
                self._accept(number, "".join(filter(str.isprintable, payload.decode(errors="replace"))))

    def answers(self) -> Iterator[bytes]:
        while not self._closed.is_set():
            with suppress(Empty):
                yield self._unsent.get(timeout=_POLL_SECONDS)

    def close(self) -> None:
        self._closed.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _accept(self, number: int, url: str) -> None:
        self._requests += 1
        if self._requests > _MAX_REQUESTS:
            raise InvalidInputError(f"The build asks for more than the limit of {_MAX_REQUESTS:,} downloads.")
        self._pool.submit(self._answer, number, url)

    def _answer(self, number: int, url: str) -> None:
        try:
            with suppress(_ClosedError):
                self._stream(number, url)
        except Exception as error:
            # Such as a full disk. The command would otherwise wait for ever.
            self._journal.stop(error)

    def _stream(self, number: int, url: str) -> None:
        try:
            for chunk in filter(None, self._downloader.read(url)):
                self._send(frame(number, Kind.DATA, chunk))
        except DownloadError as error:
            reason = " ".join(f"{error.status} The address {error}".split())
            self._send(frame(number, Kind.ERROR, reason.encode("ascii", "replace")))
        else:
            self._send(frame(number, Kind.END))

    def _send(self, data: bytes) -> None:
        while not self._closed.is_set():
            with suppress(Full):
                return self._unsent.put(data, timeout=_POLL_SECONDS)
        raise _ClosedError

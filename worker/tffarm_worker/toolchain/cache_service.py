"""The worker's end of the driver's server, by which a build tool's compilers use the caches.

The sandbox runs submitted programs, which can send anything. So what it stores is its submitter's alone, and of a
header it chooses only what a plain source could.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from queue import SimpleQueue
from threading import Event, Thread
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from tffarm.errors import InvalidInputError
from tffarm.model.flags import parse_flags
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.context.shell import Shell
from tffarm_worker.toolchain.driver import safe_flags, server
from tffarm_worker.toolchain.driver.caches.headers import HeaderSpec
from tffarm_worker.toolchain.driver.caches.objects import MAX_ENTRY_BYTES
from tffarm_worker.toolchain.driver.caches.packing import LENGTH, pack, unpack
from tffarm_worker.toolchain.driver.compiler import Compiler
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.policy import compile_flags
from tffarm_worker.toolchain.header_cache import HeaderRequests
from tffarm_worker.toolchain.installation import DRIVER_FOLDER, PYTHON_OPTIONS

_SERVE = f"import sys; sys.path[:0] = sys.argv[1:2]; from {server.__name__} import serve; serve(*sys.argv[1:])"
_MAX_MESSAGE_BYTES = MAX_ENTRY_BYTES + (4 << 20)
_MAX_HEADERS = 100
# An entry also takes a row and a file.
_BYTES_PER_ENTRY = 16 << 10
_SECONDS_TO_END = 1


class _Get(BaseModel):
    action: Literal["get"]
    keys: Annotated[list[str], Field(max_length=1)]


class _Put(BaseModel):
    action: Literal["put"]


class _Want(BaseModel):
    action: Literal["want"]
    flags: list[str]
    switches: dict[Literal["EIGEN_USE_GPU", "EIGEN_USE_THREADS"], Literal["", "1"]]
    headers: Annotated[list[Annotated[str, Field(pattern=r"^[\w+-]+([./][\w+-]+)*$")]], Field(max_length=1000)]
    has_none: bool


class _Use(BaseModel):
    action: Literal["use"]
    folder: Annotated[str, Field(pattern=r"/r\d{1,9}-[0-9a-f]{24}$")]


class _Count(BaseModel):
    action: Literal["count"]
    outcome: Literal["unchanged", "precompiled", "compiled"]


_REQUEST: TypeAdapter[_Get | _Put | _Want | _Use | _Count] = TypeAdapter(_Get | _Put | _Want | _Use | _Count)


@contextmanager
def serving_caches(context: BuildContext, shell: Shell, config: DriverConfig, python: PurePosixPath) -> Iterator[Event]:
    """Answer the driver that is installed in a sandbox, until the block ends.

    A compiler that is called before the yielded event is set uses no cache.
    """
    service = _Service(context, config)
    answers: SimpleQueue[bytes | None] = SimpleQueue()
    unread, is_ready, is_over = bytearray(), Event(), Event()

    def receive(data: bytes) -> None:
        unread.extend(data)
        while len(unread) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(unread)[0]
            # The server takes each answer before it sends more.
            if end > _MAX_MESSAGE_BYTES or not (answers.empty() or is_over.is_set()):
                raise InvalidInputError("Something in the build has damaged its channel to the worker.")
            if len(unread) < end:
                return
            message = bytes(unread[LENGTH.size : end])
            del unread[:end]
            is_ready.set()
            if message and not is_over.is_set():
                answer = pack(None, service.answer(message))
                answers.put(LENGTH.pack(len(answer)) + answer)

    def run_server() -> None:
        arguments = [str(shell.work / DRIVER_FOLDER), config.caches.socket or ""]
        argv = [str(python), *PYTHON_OPTIONS, "-c", _SERVE, *arguments]
        try:
            shell.run(argv, stdin=iter(answers.get, None), stdout=receive)
        except BuildFailedError:
            pass  # The build has been stopped, as its own command will report.
        except Exception as error:
            # Its compilers would otherwise wait for ever.
            if not is_over.is_set():
                context.journal.stop(error)
        finally:
            is_ready.set()

    thread = Thread(target=run_server, name="caches", daemon=True)
    thread.start()
    try:
        yield is_ready
    finally:
        is_over.set()
        answers.put(None)
        thread.join(_SECONDS_TO_END)
        if summary := service.summary():
            context.journal.write(summary)


class _Service:
    def __init__(self, context: BuildContext, config: DriverConfig) -> None:
        self._config = config
        self._entries = context.objects.of_submitter(context.plan)
        self._headers = HeaderRequests(context)
        self._wanted: set[HeaderSpec] = set()
        # One build must not push all the others' objects out.
        self._bytes_left = context.settings.max_object_cache_size // 4
        self._counts: Counter[str] = Counter()

    def answer(self, message: bytes) -> dict[str, bytes]:
        try:
            fields, parts = unpack(message)
            request = _REQUEST.validate_python(fields)
        except (ValueError, TypeError, AttributeError, RecursionError, struct.error):
            return {}
        match request:
            case _Get():
                return self._entries.get(request.keys)
            case _Put():
                self._bytes_left -= sum(len(entry) + _BYTES_PER_ENTRY for entry in parts.values())
                if self._bytes_left >= 0:
                    self._entries.put(parts)
            case _Want():
                self._want(request)
            case _Use():
                self._headers.use(request.folder)
            case _Count():
                self._counts[request.outcome] += 1
        return {}

    def summary(self) -> str:
        unchanged, precompiled, plain = (self._counts[name] for name in ("unchanged", "precompiled", "compiled"))
        compiled = f"{precompiled + plain}, {precompiled} with a precompiled header"
        return f"Unchanged files: {unchanged}. Compiled: {compiled}.\n" if self._counts.total() else ""

    def _want(self, request: _Want) -> None:
        words = [word for word in request.flags if safe_flags.PARSING.fullmatch(word)]
        flags = compile_flags(parse_flags(words), "c++", self._config)
        compiler = Compiler(config=self._config, language="c++", flags=flags)
        spec = HeaderSpec.of(compiler, 0, {str(name): body for name, body in request.switches.items()}, request.headers)
        if spec in self._wanted or len(self._wanted) < _MAX_HEADERS:
            self._wanted.add(spec)
            self._headers.want([spec], without_any=[spec] if request.has_none else [])

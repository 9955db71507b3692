"""Sandboxes that are local processes, inside bubblewrap or not isolated at all. A watchdog enforces the limits."""

import os
import re
import selectors
import signal
import subprocess
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from threading import Event, Lock, Thread
from typing import IO

import psutil

from tffarm.disk.tools import MOUNT_POINT, Tools
from tffarm.errors import UnavailableError
from tffarm_worker.sandboxes.sandbox import NOBODY, USR, WORK, Command, Resource, SandboxSpec

_POLL_SECONDS = 0.25
_PAUSE_PER_SECOND_OF_MEASURING = 20


class ProcessSandbox:
    def __init__(
        self, spec: SandboxSpec, folder: Path, work: PurePosixPath, wrap: Callable[[Command], list[str]]
    ) -> None:
        self._spec = spec
        self._folder = folder
        self._work = work
        self._wrap = wrap
        self._lock = Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._killed = Event()
        self._exhausted: Resource | None = None
        self._measure_at = time.monotonic()
        Thread(target=self._watch, name="watchdog", daemon=True).start()

    @property
    def work(self) -> PurePosixPath:
        return self._work

    @property
    def usr(self) -> PurePosixPath:
        return USR if self._work == WORK else self._work / "usr"

    def execute(self, command: Command) -> int:
        with self._lock:
            if self._killed.is_set():
                return -signal.SIGKILL
            process = subprocess.Popen(
                self._wrap(command),
                stdin=subprocess.DEVNULL if command.stdin is None else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env={},
                start_new_session=True,
            )
            self._running.add(process)
        try:
            if command.stdin is not None:
                Thread(target=_feed, args=(process.stdin, command.stdin), daemon=True).start()
            _drain(process, command)
            return process.wait()
        finally:
            with self._lock:
                self._running.discard(process)
            _end(process)

    def exhausted(self) -> Resource | None:
        return self._exhausted

    def kill(self) -> None:
        with self._lock:
            self._killed.set()
            for process in self._running:
                _end(process)

    def _watch(self) -> None:
        while not self._killed.wait(_POLL_SECONDS):
            if resource := self._over_limit():
                self._exhausted = resource
                self.kill()

    def _over_limit(self) -> Resource | None:
        with self._lock:
            leaders = [process.pid for process in self._running]
        processes: list[psutil.Process] = []
        for leader in leaders:
            with suppress(psutil.Error):
                processes += [psutil.Process(leader), *psutil.Process(leader).children(recursive=True)]
        if len(processes) > self._spec.processes:
            return "processes"
        # Resident size is cheap to read, but counts a forked process's pages again for each child.
        if all(_total(measure, processes) > self._spec.memory for measure in (_resident, _proportional)):
            return "memory"
        if (started := time.monotonic()) < self._measure_at:
            return None
        size = _size(self._folder)
        self._measure_at = started + (time.monotonic() - started) * _PAUSE_PER_SECOND_OF_MEASURING
        return "disk" if size > self._spec.work_limit else None


class _ProcessBackend:
    def __init__(self, tools: Tools, scratch: Path) -> None:
        self._tools = tools
        self._scratch = scratch

    @contextmanager
    def open(self, spec: SandboxSpec, label: str) -> Iterator[ProcessSandbox]:
        if spec.image or spec.gpus:
            raise UnavailableError("A GPU or an operator's CUDA image needs the Docker sandbox.")
        with TemporaryDirectory(prefix=f"{label}-", dir=self._scratch, ignore_cleanup_errors=True) as name:
            folder = Path(name)
            for part in ("work", "tmp", "usr"):
                (folder / part).mkdir()
            sandbox = self._sandbox(spec, folder)
            try:
                yield sandbox
            finally:
                sandbox.kill()

    def prewarm(self, spec: SandboxSpec) -> None:
        """Do nothing, since a process starts at once."""

    def owners(self) -> set[str]:
        return set()

    def remove_sandboxes(self, worker: str) -> None:
        """Do nothing, since the sandboxes' files are removed with that worker's scratch folder."""

    def close(self) -> None:
        """Do nothing, since the back end holds no resources between sandboxes."""

    @abstractmethod
    def _sandbox(self, spec: SandboxSpec, folder: Path) -> ProcessSandbox: ...


class BubblewrapBackend(_ProcessBackend):
    name = "bubblewrap"

    def __init__(self, program: Path, tools: Tools, root: Path, scratch: Path) -> None:
        super().__init__(tools, scratch)
        self._program = program
        self._root = root

    def path(self, tool: Path) -> PurePosixPath:
        return self._tools.path_in_sandbox(tool)

    def _sandbox(self, spec: SandboxSpec, folder: Path) -> ProcessSandbox:
        def wrap(command: Command) -> list[str]:
            return [
                *(str(self._program), "--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"),
                *("--uid", str(NOBODY), "--gid", str(NOBODY), "--hostname", "tffarm"),
                *("--ro-bind", str(self._root), "/", "--ro-bind", str(self._tools.root), str(MOUNT_POINT)),
                *("--bind", str(folder / "work"), str(WORK), "--bind", str(folder / "tmp"), "/tmp"),
                *(("--bind", str(folder / "usr"), str(USR)) if spec.has_empty_usr else ()),
                *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev", "--remount-ro", "/dev"),
                *("--chdir", str(command.cwd)),
                *(word for pair in ({"PATH": "/bin"} | dict(command.env)).items() for word in ("--setenv", *pair)),
                *("--", *_process_limit_prefix(spec), *command.argv),
            ]

        return ProcessSandbox(spec, folder, WORK, wrap)


class HostBackend(_ProcessBackend):
    """Runs commands with no isolation, so builds can do whatever the worker can."""

    name = "none"

    def path(self, tool: Path) -> PurePosixPath:
        return PurePosixPath(tool)

    def _sandbox(self, spec: SandboxSpec, folder: Path) -> ProcessSandbox:
        def wrap(command: Command) -> list[str]:
            env = {"PATH": os.defpath, "TMPDIR": str(folder / "tmp")} | dict(command.env)
            return ["/usr/bin/env", "-C", str(command.cwd), *(f"{k}={v}" for k, v in env.items()), *command.argv]

        return ProcessSandbox(spec, folder, PurePosixPath(folder / "work"), wrap)


def _process_limit_prefix(spec: SandboxSpec) -> list[str]:
    """Return a command prefix that sets `ulimit -u`, since a fork bomb is faster than the watchdog.

    Linux counts each user namespace's processes separately since 5.14, and never applies the limit to root.
    """
    if os.getuid() == 0 or tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (5, 14):
        return []
    return ["/bin/sh", "-c", f'ulimit -u {2 * spec.processes} 2>/dev/null; exec "$@"', "sh"]


def _feed(pipe: IO[bytes], chunks: Iterable[bytes]) -> None:
    with suppress(OSError), open(pipe.fileno(), "wb", closefd=False) as buffered:
        for chunk in chunks:
            buffered.write(chunk)
            # The next chunk may be the answer to what the command does with this one.
            buffered.flush()
    pipe.close()


def _drain(process: subprocess.Popen[bytes], command: Command) -> None:
    assert process.stdout
    assert process.stderr
    with process.stdout, process.stderr, selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, command.stdout)
        selector.register(process.stderr, selectors.EVENT_READ, command.stderr)
        while selector.get_map():
            # What the command has left running would keep the pipes open.
            if psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE:
                _end(process)
            for pipe, _ in selector.select(_POLL_SECONDS):
                if data := os.read(pipe.fd, 1 << 16):
                    pipe.data(data)
                else:
                    selector.unregister(pipe.fileobj)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _total(measure: Callable[[psutil.Process], int], processes: list[psutil.Process]) -> int:
    total = 0
    for member in processes:
        with suppress(psutil.Error):
            total += measure(member)
    return total


def _resident(process: psutil.Process) -> int:
    usage = process.memory_info()
    return usage.rss - getattr(usage, "shared", 0)


def _proportional(process: psutil.Process) -> int:
    usage = process.memory_full_info()
    return getattr(usage, "pss", usage.uss)


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += max(Path(parent, name).lstat().st_blocks * 512, 4096)
    return size

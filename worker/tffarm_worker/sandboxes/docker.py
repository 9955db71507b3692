"""A container for each build, started through the Docker SDK. The worker may itself be a container."""

import logging
import os
import re
import shlex
import socket
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath
from threading import Event, Lock, Thread
from typing import Any
from uuid import uuid4

from docker import DockerClient
from docker.errors import APIError, DockerException, ImageNotFound
from docker.types import DeviceRequest, LogConfig, Mount
from docker.utils.socket import STDOUT, frames_iter

from tffarm.disk.tar import Content, Folder, Link, Member, tar_chunks
from tffarm.disk.tools import MOUNT_POINT, Tools
from tffarm.errors import UnavailableError
from tffarm_worker.sandboxes.sandbox import IMAGE_TOOLKIT, NOBODY, USR, WORK, Command, Resource, SandboxSpec

LABEL = "tffarm.worker"

# The container lives while the worker holds its standard input open, so it ends with the worker, even on SIGKILL.
_IDLE = ["bash", "-c", "while read; do :; done"]
# The launcher reads a command line up to a NUL, and leaves the rest of its input to that command.
_LAUNCHER = ["bash", "-c", 'IFS= read -r -d "" command && eval "$command"']
_IMAGE_REVISION = 2
_COMMANDS_OF_A_SMALL_OP = 7
_COMMANDS_OF_A_BUILD_SYSTEM = 16
_SECONDS_FOR_LATE_EVENTS = 0.1
_POLL_SECONDS = 3.0
_PAUSE_PER_SECOND_OF_MEASURING = 20

logger = logging.getLogger(__name__)


class DockerSandbox:
    def __init__(self, client: DockerClient, container: str, stdin: Any, spec: SandboxSpec) -> None:
        self._api = client.api
        self._container = container
        self._stdin = stdin
        self._spec = spec
        self._started = int(time.time())
        self._killed = Event()
        self._exhausted: Resource | None = None
        self._is_in_use = False
        self._waiting: deque[tuple[str, _Stream]] = deque()
        self._started_early: dict[bytes, tuple[str, _Stream]] = {}
        self.early_line: bytes | None = None
        """The last command that it ran and that may start early."""

    @property
    def work(self) -> PurePosixPath:
        return WORK

    @property
    def usr(self) -> PurePosixPath:
        return WORK / "usr" if self._spec.image else USR

    def start_launchers(self, commands: int) -> None:
        """Start processes that wait for commands, since the engine takes a tenth of a second to start each."""
        with suppress(DockerException, OSError):
            while len(self._waiting) < commands and not self._is_in_use:
                self._waiting.append(self._launch())

    def start_early(self, line: bytes) -> None:
        """Start the command that the last build ran, such as loading TensorFlow, in case the next one runs it too."""
        with suppress(DockerException, OSError):
            execution, stream = self._launch()
            stream.send(line)
            self._started_early[line] = execution, stream

    def execute(self, command: Command) -> int:
        words = ["env", *(f"{name}={value}" for name, value in command.env.items()), *command.argv]
        line = os.fsencode(f"cd {shlex.quote(str(command.cwd))} && exec {shlex.join(words)}\0")
        with engine_errors("run a command"):
            early = self._take_early(line) if command.may_start_early else None
            execution, stream = early or self._take_launcher()
            with closing(stream):
                chunks = chain([] if early else [line], command.stdin or ())
                Thread(target=stream.feed, args=(chunks,), daemon=True).start()
                for source, data in stream.frames():
                    (command.stdout if source == STDOUT else command.stderr)(data)
            # A program may close its output before it ends.
            while (state := self._api.exec_inspect(execution))["Running"]:
                time.sleep(0.01)
            return int(state["ExitCode"])

    def _take_early(self, line: bytes) -> tuple[str, "_Stream"] | None:
        self.early_line = line
        early = self._started_early.pop(line, None)
        # Any other ends with its input, and gives its memory back.
        while self._started_early:
            self._started_early.popitem()[1][1].close()
        return early

    def _take_launcher(self) -> tuple[str, "_Stream"]:
        try:
            return self._waiting.popleft()
        except IndexError:
            return self._launch()

    def _launch(self) -> tuple[str, "_Stream"]:
        execution = self._api.exec_create(self._container, _LAUNCHER, stdin=True)["Id"]
        return execution, _Stream(self._api.exec_start(execution, socket=True))

    def exhausted(self) -> Resource | None:
        """Return the exhausted resource, from the engine's events, since the kernel may have killed the container."""
        if self._exhausted:
            return self._exhausted
        # The engine takes fractions of a second, which the SDK's type hints do not allow.
        until: Any = time.time() + _SECONDS_FOR_LATE_EVENTS
        filters = {"container": self._container, "event": ["oom", "kill", "die"]}
        with engine_errors("read its events"), closing(self._api.events(self._started, until, filters, True)) as events:
            actions = {event["Action"] for event in events}
        if "oom" in actions:
            return "memory"
        if actions and not self._killed.is_set():
            # Otherwise the submitted code would be blamed for the command that died with it.
            raise UnavailableError("The build's container was stopped from outside.")
        return self._exhausted

    def watch(self) -> None:
        """Kill the sandbox when it reaches a limit. The kernel refuses the fork or write, but a program may retry."""
        pause = _POLL_SECONDS
        while not self._killed.wait(pause):
            started = time.monotonic()
            with suppress(UnavailableError):
                self._exhausted = self._at_limit()
            if self._exhausted:
                self.kill()
            pause = max(_POLL_SECONDS, (time.monotonic() - started) * _PAUSE_PER_SECOND_OF_MEASURING)

    def _at_limit(self) -> Resource | None:
        with engine_errors("read a container's figures"):
            figures: Any = self._api.stats(self._container, stream=False, one_shot=True)
        if figures.get("pids_stats", {}).get("current", 0) >= self._spec.processes:
            return "processes"
        # A full volume means that the engine's disk is full, not that the build reached its limit.
        if 0 in self._numbers("stat", "--file-system", "--format=%a", *_in_memory(self._spec)):
            return "disk"
        sizes = self._numbers("du", "--summarize", "--block-size=1", str(WORK)) if self._spec.on_disk else []
        return "disk" if sum(sizes) > self._spec.work_limit else None

    def _numbers(self, *argv: str) -> list[int]:
        output = bytearray()
        self.execute(Command(argv=argv, cwd=WORK.parent, stdout=output.extend, stderr=lambda data: None))
        return [int(number) for number in re.findall(rb"^\d{1,19}", output, re.MULTILINE)]

    def kill(self) -> None:
        self._killed.set()
        with suppress(DockerException, OSError):
            self._api.kill(self._container)
        self._stdin.close()
        for _, stream in [*self._waiting, *self._started_early.values()]:
            stream.close()

    def adopt(self, name: str) -> bool:
        """Rename a spare container after its build. Return False if the container no longer exists."""
        self._is_in_use = True
        try:
            self._api.rename(self._container, name)
        except APIError:
            return False
        return True


class DockerBackend:
    name = "docker"

    def __init__(self, client: DockerClient, tools: Tools, root: Path, *, volume: str | None, worker: str) -> None:
        self.client = client
        self._tools = tools
        self._root = root
        self._worker = worker
        source = volume or str(tools.root)
        self._tools_mount = Mount(str(MOUNT_POINT), source, "volume" if volume else "bind", read_only=True)
        self._image = f"tffarm-build:{root.name}-r{_IMAGE_REVISION}"
        self._import_lock = Lock()
        self._background = ThreadPoolExecutor(1, "docker")
        self._spares: dict[SandboxSpec, DockerSandbox] = {}
        self._specs_used: set[SandboxSpec] = set()
        self._early_lines: dict[SandboxSpec, bytes] = {}

    def path(self, tool: Path) -> PurePosixPath:
        return self._tools.path_in_sandbox(tool)

    @contextmanager
    def open(self, spec: SandboxSpec, label: str) -> Iterator[DockerSandbox]:
        name = f"tffarm-{label}-{uuid4().hex[:6]}"
        self._specs_used.add(spec)
        with engine_errors("start a container"):
            sandbox = self._spares.pop(spec, None)
            if sandbox is None or not sandbox.adopt(name):
                sandbox = self._start(spec, name)
        Thread(target=sandbox.watch, name="watchdog", daemon=True).start()
        try:
            yield sandbox
        finally:
            if sandbox.early_line:
                self._early_lines[spec] = sandbox.early_line
            Thread(target=sandbox.kill, name="docker-kill").start()

    def prewarm(self, spec: SandboxSpec) -> None:
        """Start a spare container. Once a build has run tests or a command, start one of their kind too."""
        self._background.submit(self._start_spare, spec)
        with_empty_usr = replace(spec, has_empty_usr=True)
        if with_empty_usr in self._specs_used:
            self._background.submit(self._start_spare, with_empty_usr)

    def owners(self) -> set[str]:
        with engine_errors("list containers"):
            return {found["Labels"][LABEL] for found in self.client.api.containers(all=True, filters={"label": LABEL})}

    def remove_sandboxes(self, worker: str) -> None:
        """Remove a worker's containers. A frozen worker's, and any that never started, do not end by themselves."""
        with engine_errors("list containers"):
            for found in self.client.api.containers(all=True, filters={"label": f"{LABEL}={worker}"}):
                # It may be ending by itself.
                with suppress(APIError):
                    self.client.api.remove_container(found["Id"], v=True, force=True)

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)
        while self._spares:
            self._spares.popitem()[1].kill()

    def _start_spare(self, spec: SandboxSpec) -> None:
        try:
            if spec not in self._spares:
                spare = self._spares[spec] = self._start(spec, f"tffarm-spare-{uuid4().hex[:6]}")
                if line := self._early_lines.get(spec):
                    spare.start_early(line)
                # Launchers count against the build's process limit, so a low limit allows few.
                commands = _COMMANDS_OF_A_BUILD_SYSTEM if spec.has_empty_usr else _COMMANDS_OF_A_SMALL_OP
                spare.start_launchers(min(commands, spec.processes // 16))
        except (DockerException, OSError) as error:
            logger.warning("Docker did not start a spare container: %s", error)

    def _start(self, spec: SandboxSpec, name: str) -> DockerSandbox:
        api = self.client.api
        # Podman refuses `uid=`, so these belong to root and are open to all. In a sticky folder of the sandbox's user,
        # Linux may refuse to follow the links that root makes to a GPU's driver.
        scratch = f"rw,exec,nosuid,nodev,size={spec.disk},mode={'0777' if spec.gpus else '1777'}"
        # Docker gives a tmpfs the mode of the folder that it covers, which in an operator's image may be any.
        if (spec.image or spec.has_empty_usr) and "Podman" not in str(api.version().get("Components")):
            scratch += f",uid={NOBODY},gid={NOBODY}"
        limits = api.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            read_only=True,
            mounts=[self._tools_mount, *([Mount(str(WORK), None)] if spec.on_disk else [])],
            tmpfs=dict.fromkeys(_in_memory(spec), scratch),
            device_requests=[_device_request(spec.gpus)] if spec.gpus else None,
            mem_limit=spec.memory,
            memswap_limit=spec.memory,
            pids_limit=spec.processes,
            cpu_period=100_000,
            cpu_quota=100_000 * spec.cpus,
            log_config=LogConfig(type="none"),
            auto_remove=True,
            # When the machine runs out of memory, the kernel should end a build and not the worker.
            oom_score_adj=1000,
        )
        container = api.create_container(
            spec.image or self._default_image(),
            entrypoint=_IDLE,
            name=name,
            user=f"{NOBODY}:{NOBODY}",
            hostname="tffarm",
            stdin_open=True,
            # An NVIDIA runtime would otherwise hand the machine's GPUs to an nvidia/cuda image.
            environment={"NVIDIA_VISIBLE_DEVICES": spec.gpus or "void"},
            labels={LABEL: self._worker},
            host_config=limits,
        )["Id"]
        try:
            stdin = _Stream(api.attach_socket(container, params={"stdin": 1, "stream": 1}))
            api.start(container)
        except DockerException:
            with suppress(DockerException):
                api.remove_container(container, v=True, force=True)
            raise
        return DockerSandbox(self.client, container, stdin, spec)

    def _default_image(self) -> str:
        with self._import_lock:
            try:
                self.client.images.get(self._image)
            except ImageNotFound:
                archive = b"".join(tar_chunks(_image_members(self._root)))
                # The tag goes with the name, since Podman ignores one that is sent apart.
                self.client.api.import_image_from_data(archive, self._image)
        return self._image


class _Stream:
    """A raw connection to a process in a container, which the engine has upgraded from HTTP."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        # The SDK gives a file object for a Unix socket, and the socket itself for TLS.
        self._socket: socket.socket = getattr(connection, "_sock", connection)
        self._socket.settimeout(None)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def feed(self, chunks: Iterable[bytes]) -> None:
        with suppress(OSError):
            try:
                for chunk in chunks:
                    self._socket.sendall(chunk)
            finally:
                self._socket.shutdown(socket.SHUT_WR)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        # A program that ends without reading all its input resets the connection.
        with suppress(ConnectionResetError):
            yield from frames_iter(self._connection, tty=False)

    def close(self) -> None:
        self._connection._response.close()
        self._socket.close()


def _in_memory(spec: SandboxSpec) -> list[str]:
    """Return the folders that are each a tmpfs. An image keeps its /usr, which holds its toolkit."""
    folders = ["/tmp"] if spec.on_disk else ["/tmp", str(WORK)]
    if not spec.has_empty_usr:
        return folders
    if spec.image:
        return [*folders, str(IMAGE_TOOLKIT / "bin")]
    # NVIDIA's toolkit puts the driver in these. If it had to make them, only root could add to them.
    shared_with_driver = [USR / name for name in ("bin", "lib", "lib64", "share")] if spec.gpus else []
    return [*folders, *map(str, [USR, *shared_with_driver])]


def _device_request(gpus: str) -> DeviceRequest:
    capabilities = [["gpu", "compute", "utility"]]
    if gpus == "all":
        return DeviceRequest(count=-1, capabilities=capabilities)
    return DeviceRequest(device_ids=gpus.split(","), capabilities=capabilities)


def _image_members(root: Path) -> Iterator[Member]:
    """Yield the root folder's files as the members of an image's tar."""
    for path in [root, *sorted(root.rglob("*"))]:
        name = PurePosixPath("/", path.relative_to(root))
        content: Content = path
        if path.is_symlink():
            content = Link(str(path.readlink()))
        elif path.is_dir():
            content = Folder()
        # A volume takes its owner from the folder that it covers, and under some runtimes a tmpfs takes its mode.
        mode = 0o1777 if name in (WORK, PurePosixPath("/tmp")) else stat.S_IMODE(path.lstat().st_mode)
        yield Member(f".{name}", content, mode, owner=NOBODY if name == WORK else 0)


@contextmanager
def engine_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        raise UnavailableError(f"Docker failed to {action}: {error}") from error

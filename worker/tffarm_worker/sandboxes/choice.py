"""Choosing a worker's sandbox back end: the one that TFFARM_SANDBOX names, or the first that works."""

import errno
import logging
import os
import re
import shutil
from pathlib import Path

import docker
from docker.errors import DockerException

from tffarm.disk.tools import Tools
from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.settings import SandboxName, Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned
from tffarm_worker.sandboxes.docker import DockerBackend
from tffarm_worker.sandboxes.processes import BubblewrapBackend, HostBackend
from tffarm_worker.sandboxes.root import prepare_root
from tffarm_worker.sandboxes.sandbox import Backend, Command, SandboxSpec

_SOCKET_DENIED = "This user may not open Docker's socket."
_JOIN_DOCKER_GROUP = "Join the group docker, which is root's equal: `sudo usermod -aG docker $USER`. Then log in again."
_ALLOW_IN_APPARMOR = """AppArmor refuses it a user namespace, as is the default from Ubuntu 24.04 on. To allow that:
    sudo apt install bubblewrap
    echo 'abi <abi/4.0>, profile tffarm-bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' |
      sudo tee /etc/apparmor.d/tffarm-bwrap
    sudo apparmor_parser --replace /etc/apparmor.d/tffarm-bwrap"""
_ALLOW_NAMESPACES = (
    "This system allows no user namespaces. Outside a container, "
    "see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone."
)
# Each row has a back end, a pattern in its error message, and the remedy.
_REMEDIES = (
    ("docker", re.escape(_SOCKET_DENIED), _JOIN_DOCKER_GROUP),
    # AppArmor lets the namespace be made, and then denies every capability in it.
    ("bubblewrap", "RTM_NEW(ADDR|LINK): Operation not permitted|up [ug]id map: Permission denied", _ALLOW_IN_APPARMOR),
    ("bubblewrap", "Creating new namespace failed: Permission denied", _ALLOW_IN_APPARMOR),
    ("bubblewrap", "[Cc]reat(e|ing) (a )?new namespace", _ALLOW_NAMESPACES),
)

logger = logging.getLogger(__name__)


def sandbox_spec(settings: Settings, image: str | None = None) -> SandboxSpec:
    return SandboxSpec(
        memory=settings.build_memory,
        disk=settings.build_disk,
        processes=settings.build_processes,
        cpus=settings.build_cpus,
        image=image,
        volume=settings.build_volume_size,
    )


def shared_tools(settings: Settings) -> Tools:
    """Open the tools folder, and make it readable by every build."""
    tools = Tools(settings.tools_dir, settings.max_tools_size)
    if settings.data_dir.resolve().is_relative_to(tools.root):
        raise InvalidInputError(f"Every build can read {tools.root}, so the data folder cannot be inside it.")
    try:
        tools.root.mkdir(parents=True, exist_ok=True)
        tools.root.chmod(0o755)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot use {tools.root} as the tools folder: {error.strerror}. TFFARM_TOOLS_DIR names another."
        ) from error
    return tools


def choose_backend(settings: Settings, tools: Tools, scratch: Path, worker: str) -> Backend:
    root = prepare_root(settings.conda_channel, tools, logger.info)
    names: list[SandboxName] = [settings.sandbox] if settings.sandbox else ["docker", "bubblewrap"]
    failures: dict[SandboxName, str] = {}
    for name in names:
        try:
            backend = _make(name, settings, tools, root, scratch, worker)
            check_backend(backend, settings, tools)
        except UnavailableError as error:
            failures[name] = str(error)
        else:
            logger.info("Builds run in the sandbox %s.%s", name, "".join(f" {why}" for why in failures.values()))
            return backend
    lines = [f"- {failure}{_remedy(name, failure)}" for name, failure in failures.items()]
    if settings.sandbox != "none":
        lines.append("- For code that you trust, set TFFARM_SANDBOX=none.")
    raise UnavailableError("\n".join(["No sandbox works here.", *lines]))


def _remedy(name: SandboxName, failure: str) -> str:
    remedies = (remedy for backend, pattern, remedy in _REMEDIES if backend == name and re.search(pattern, failure))
    return next((f"\n  {remedy}" for remedy in remedies), "")


def _make(name: SandboxName, settings: Settings, tools: Tools, root: Path, scratch: Path, worker: str) -> Backend:
    match name:
        case "docker":
            try:
                client = docker.from_env(max_pool_size=64)
            except DockerException as error:
                is_denied = os.strerror(errno.EACCES) in str(error)
                raise UnavailableError(_SOCKET_DENIED if is_denied else "No Docker engine answers.") from error
            return DockerBackend(client, tools, root, volume=settings.tools_volume, worker=worker)
        case "bubblewrap":
            program = shutil.which("bwrap") or (
                install_packages(pinned("cpu/bubblewrap"), settings.conda_channel, tools, logger.info) / "bin/bwrap"
            )
            return BubblewrapBackend(Path(program), tools, root, scratch)
        case "none":
            return HostBackend(tools, scratch)


def check_backend(backend: Backend, settings: Settings, tools: Tools) -> None:
    """Run a command in a new sandbox. A ping is not enough: a remote engine answers, but cannot mount the tools."""
    root = prepare_root(settings.conda_channel, tools, logger.info)
    output = bytearray()
    with backend.open(sandbox_spec(settings), "trial") as sandbox:
        argv = ["ls", str(backend.path(root))]
        if sandbox.execute(Command(argv=argv, cwd=sandbox.work, stdout=output.extend, stderr=output.extend)):
            said = output.decode(errors="replace").strip().rstrip(".")
            raise UnavailableError(f"A trial in {backend.name} failed: {said}.")

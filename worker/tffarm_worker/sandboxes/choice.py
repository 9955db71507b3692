"""Which sandbox a worker uses: the one that is set, or the first that proves to work."""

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
from tffarm_worker.sandboxes.docker import DockerSandbox
from tffarm_worker.sandboxes.processes import BubblewrapSandbox, NoSandbox
from tffarm_worker.sandboxes.root import prepare_root
from tffarm_worker.sandboxes.sandbox import BoxSpec, Command, Sandbox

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
# A sandbox, a pattern in the text of its failure, and what to do.
_REMEDIES = (
    ("docker", re.escape(_SOCKET_DENIED), _JOIN_DOCKER_GROUP),
    # AppArmor lets the namespace be made, and then denies every capability in it.
    ("bubblewrap", "RTM_NEW(ADDR|LINK): Operation not permitted|up [ug]id map: Permission denied", _ALLOW_IN_APPARMOR),
    ("bubblewrap", "Creating new namespace failed: Permission denied", _ALLOW_IN_APPARMOR),
    ("bubblewrap", "[Cc]reat(e|ing) (a )?new namespace", _ALLOW_NAMESPACES),
)

logger = logging.getLogger(__name__)


def box_spec(settings: Settings, image: str | None = None) -> BoxSpec:
    return BoxSpec(
        memory=settings.build_memory,
        disk=settings.build_disk,
        processes=settings.build_processes,
        cpus=settings.build_cpus,
        image=image,
        volume=settings.build_volume_size,
    )


def shared_tools(settings: Settings) -> Tools:
    """The tools folder, which every build can read."""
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


def choose_sandbox(settings: Settings, tools: Tools, scratch: Path, worker: str) -> Sandbox:
    root = prepare_root(settings.conda_channel, tools, logger.info)
    names: list[SandboxName] = [settings.sandbox] if settings.sandbox else ["docker", "bubblewrap"]
    failures: dict[SandboxName, str] = {}
    for name in names:
        try:
            sandbox = _make(name, settings, tools, root, scratch, worker)
            try_out(sandbox, settings, tools)
        except UnavailableError as error:
            failures[name] = str(error)
        else:
            logger.info("Builds run in the sandbox %s.%s", name, "".join(f" {why}" for why in failures.values()))
            return sandbox
    lines = [f"- {failure}{_remedy(name, failure)}" for name, failure in failures.items()]
    if settings.sandbox != "none":
        lines.append("- For code that you trust, set TFFARM_SANDBOX=none.")
    raise UnavailableError("\n".join(["No sandbox works here.", *lines]))


def _remedy(name: SandboxName, failure: str) -> str:
    remedies = (remedy for sandbox, sign, remedy in _REMEDIES if sandbox == name and re.search(sign, failure))
    return next((f"\n  {remedy}" for remedy in remedies), "")


def _make(name: SandboxName, settings: Settings, tools: Tools, root: Path, scratch: Path, worker: str) -> Sandbox:
    match name:
        case "docker":
            try:
                client = docker.from_env(max_pool_size=64)
            except DockerException as error:
                is_denied = os.strerror(errno.EACCES) in str(error)
                raise UnavailableError(_SOCKET_DENIED if is_denied else "No Docker engine answers.") from error
            return DockerSandbox(client, tools, root, volume=settings.tools_volume, worker=worker)
        case "bubblewrap":
            program = shutil.which("bwrap") or (
                install_packages(pinned("cpu/bubblewrap"), settings.conda_channel, tools, logger.info) / "bin/bwrap"
            )
            return BubblewrapSandbox(Path(program), tools, root, scratch)
        case "none":
            return NoSandbox(tools, scratch)


def try_out(sandbox: Sandbox, settings: Settings, tools: Tools) -> None:
    """An engine on another machine answers too, but cannot mount this one's tools folder."""
    root = prepare_root(settings.conda_channel, tools, logger.info)
    output = bytearray()
    with sandbox.open(box_spec(settings), "trial") as box:
        argv = ["ls", str(sandbox.path(root))]
        if box.execute(Command(argv=argv, cwd=box.work, stdout=output.extend, stderr=output.extend)):
            said = output.decode(errors="replace").strip().rstrip(".")
            raise UnavailableError(f"A trial in {sandbox.name} failed: {said}.")

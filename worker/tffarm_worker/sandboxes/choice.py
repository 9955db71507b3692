"""Which sandbox a worker uses: the one that is set, or the first that proves to work."""

import logging
import shutil
from pathlib import Path

import docker
from docker.errors import DockerException

from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.settings import SandboxName, Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned
from tffarm.tools import Tools
from tffarm_worker.sandboxes.docker import DockerSandbox
from tffarm_worker.sandboxes.processes import BubblewrapSandbox, NoSandbox
from tffarm_worker.sandboxes.root import prepare_root
from tffarm_worker.sandboxes.sandbox import BoxSpec, Command, Sandbox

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
        raise InvalidInputError(f"Cannot use {tools.root} as the tools folder: {error.strerror}.") from error
    return tools


def choose_sandbox(settings: Settings, tools: Tools, scratch: Path, worker: str) -> Sandbox:
    root = prepare_root(settings.conda_channel, tools, logger.info)
    names: list[SandboxName] = [settings.sandbox] if settings.sandbox else ["docker", "bubblewrap"]
    reasons = []
    for name in names:
        try:
            sandbox = _make(name, settings, tools, root, scratch, worker)
            try_out(sandbox, settings, tools)
        except UnavailableError as error:
            reasons.append(str(error))
        else:
            logger.info("Builds run in the sandbox %s.%s", name, "".join(f" {reason}" for reason in reasons))
            return sandbox
    raise UnavailableError(f"No sandbox works here. {' '.join(reasons)} For code that you trust, use `--sandbox none`.")


def _make(name: SandboxName, settings: Settings, tools: Tools, root: Path, scratch: Path, worker: str) -> Sandbox:
    match name:
        case "docker":
            try:
                client = docker.from_env(max_pool_size=64)
            except DockerException as error:
                raise UnavailableError("No Docker engine answers.") from error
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
            raise UnavailableError(f"A trial in {sandbox.name} failed: {output.decode(errors='replace').strip()}.")

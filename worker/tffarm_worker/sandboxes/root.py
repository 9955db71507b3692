"""The root file system of a sandbox: a C library, and links to programs in the tools folder."""

import shutil
from pathlib import Path

from tffarm.disk.tools import MOUNT_POINT, Progress, Tools
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned
from tffarm_worker.sandboxes.sandbox import NOBODY, WORK


def prepare_root(channel: str, tools: Tools, progress: Progress) -> Path:
    packages = pinned("cpu/root")
    prefix = install_packages(packages, channel, tools, progress)

    def make(root: Path) -> None:
        shutil.copytree(prefix / "x86_64-conda-linux-gnu/sysroot/lib64", root / "lib64", symlinks=True)
        for folder in ("bin", "dev", "etc", "proc", "tmp", "usr", WORK.relative_to("/"), MOUNT_POINT.relative_to("/")):
            (root / folder).mkdir(parents=True)
        for program in (prefix / "bin").iterdir():
            (root / "bin" / program.name).symlink_to(tools.path_in_sandbox(program))
        (root / "bin/sh").symlink_to("bash")
        (root / "usr/bin").symlink_to("../bin")
        (root / "etc/passwd").write_text(f"builder:x:{NOBODY}:{NOBODY}::{WORK}:/bin/bash\n")
        (root / "etc/group").write_text(f"builder:x:{NOBODY}:\n")
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")

    return tools.ensure(f"roots/{packages.label}", make, progress)

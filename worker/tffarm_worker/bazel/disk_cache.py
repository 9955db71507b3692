"""Carrying Bazel's disk cache from the sandbox that builds a workspace to the one that tests it."""

from collections.abc import Iterable
from pathlib import Path

from tffarm.disk.digests import chunks_of
from tffarm.results import FailureKind
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.build import OutputFile
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import Shell

DISK_CACHE = "disk-cache"

_ATTACHMENT = "bazel-cache.tar.gz"
_PACK = f"mkdir -p {DISK_CACHE} && tar --create --remove-files {DISK_CACHE} | gzip -1 > {_ATTACHMENT}"


def cache_flag(shell: Shell) -> str:
    return f"--disk_cache={shell.work / DISK_CACHE}"


def save_cache(shell: Shell, bazel: Installation, scratch: Path) -> OutputFile:
    """Move the cache out of the sandbox, and return it as an attachment."""
    outcome = shell.run(["bash", "-o", "pipefail", "-c", _PACK], env={"PATH": bazel.search_path})
    if not outcome.succeeded:
        raise failed(FailureKind.COMPILE, "Bazel's cache cannot be read.", outcome.output)
    shell.copy_out({_ATTACHMENT: scratch / _ATTACHMENT})
    return OutputFile(_ATTACHMENT, scratch / _ATTACHMENT, None)


def restore_cache(shell: Shell, bazel: Installation, outputs: Iterable[OutputFile]) -> None:
    (cache,) = (output for output in outputs if output.name == _ATTACHMENT and not output.link_check)
    argv = ["tar", "--extract", "--gzip", "--touch"]
    outcome = shell.run(argv, env={"PATH": bazel.search_path}, stdin=chunks_of(cache.path))
    if not outcome.succeeded:
        raise failed(FailureKind.COMPILE, "Bazel's cache cannot be restored.", outcome.output)

"""Carrying all that a command made to the sandbox of its tests or of its package's backend."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from tffarm.disk.digests import chunks_of
from tffarm.results import FailureKind
from tffarm_worker.command.machine import Machine
from tffarm_worker.command.sources import COPIED
from tffarm_worker.context.build import OutputFile
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES

_ATTACHMENT = "made-files.tar.gz"
# The times are kept to the nanosecond, so that make finds nothing to do.
_PACK = f"""find . -mindepth 1 -cnewer ../{COPIED} -print0 |
tar --create --format=posix --no-recursion --null --files-from=- | gzip -1 > ../{_ATTACHMENT}"""
_NEW = "delivered"
_MOVE_IN = f"""while IFS= read -r -d '' path; do
  [ ! -e "./$path" ] || touch --reference="./$path" "../{_NEW}/$path" || exit
  mkdir -p "$(dirname "./$path")" && mv -T "../{_NEW}/$path" "./$path" || exit
done"""


def save_made_files(machine: Machine, scratch: Path) -> OutputFile:
    """Return the files that the command wrote in its tree, as an attachment."""
    outcome = machine.run(["bash", "-o", "pipefail", "-c", _PACK], PATH=machine.own_search_path)
    if not outcome.succeeded:
        raise failed(FailureKind.COMPILE, "The files that the command made cannot be read.", outcome.output)
    machine.shell.copy_out({_ATTACHMENT: scratch / _ATTACHMENT})
    return OutputFile(_ATTACHMENT, scratch / _ATTACHMENT, None)


def restore_made_files(machine: Machine, outputs: Iterable[OutputFile]) -> None:
    """Put back over the sources what a command made, if the outputs are a command's."""
    for output in outputs:
        if output.name == _ATTACHMENT and not output.link_check:
            argv = ["tar", "--extract", "--gzip", "--warning=no-timestamp"]
            variables = {"PATH": machine.own_search_path}
            outcome = machine.shell.run(argv, cwd=SOURCES, env=variables, stdin=chunks_of(output.path))
            if not outcome.succeeded:
                raise failed(FailureKind.COMPILE, "The files that the command made cannot be restored.", outcome.output)


def put_in_tree(machine: Machine, files: Mapping[str, Path]) -> None:
    """Copy files into the tree. One that replaces another takes its time, so that make finds nothing to do."""
    machine.shell.copy_into(files, _NEW)
    paths = "".join(f"{path}\0" for path in files).encode()
    variables = {"PATH": machine.own_search_path}
    outcome = machine.shell.run(["bash", "-c", _MOVE_IN], cwd=SOURCES, env=variables, stdin=[paths])
    if not outcome.succeeded:
        raise failed(FailureKind.TEST, "The libraries cannot be put where the project expects them.", outcome.output)

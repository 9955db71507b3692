"""Noticing whether a project's own build uses the stubs that a stage has in place of its test files."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from tffarm_worker.command.machine import Machine
from tffarm_worker.command.wrapper.layout import SOURCE_TIME
from tffarm_worker.context.build import WithheldFileNeededError
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.context.journal import Journal

_TIMES = ["xargs", "--null", "stat", r"--printf=%X %z %n\0", "--"]
# A file system may be mounted without access times, or may copy a file without reading it.
_ACCESS_TIME_AFTER_A_COPY = f"""echo text > probe && touch --date=@{SOURCE_TIME} probe && cp probe probe-copy &&
stat --printf=%X probe; rm -f probe probe-copy"""


@contextmanager
def noticing_stubs(machine: Machine, stubs: Collection[str], journal: Journal) -> Iterator[None]:
    """Raise WithheldFileNeededError if the block, whether it fails or not, has read, changed or removed a stub."""
    if not stubs:
        yield
        return
    if machine.read(["sh", "-c", _ACCESS_TIME_AFTER_A_COPY], cwd=".") in (b"", str(SOURCE_TIME).encode()):
        journal.progress("The sandbox's file system does not show which files are read.")
        raise WithheldFileNeededError

    def times() -> set[bytes]:
        return set(machine.read(_TIMES, stdin="\0".join(stubs).encode()).split(b"\0"))

    def require_unused() -> None:
        if used := before - times():
            journal.progress(f"The build uses {min(row.split(b' ', 4)[4] for row in used).decode()}.")
            raise WithheldFileNeededError

    before = times()
    try:
        yield
    except BuildFailedError:
        require_unused()
        raise
    require_unused()

"""Noticing that an action of a stage has read the stub of a test file, and so needs the file itself."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from tffarm.sources.project_tests import TEST_FILE_STUB
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.build import WithheldFileNeededError
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.context.shell import Shell

_LOG = "execution.log"


@contextmanager
def noticing_stubs(shell: Shell, bazel: Installation, stubs: Collection[str]) -> Iterator[list[str]]:
    """Yield the flags for one build, and raise WithheldFileNeededError if a stub may have altered its outcome."""
    if not stubs:
        yield []
        return

    def require_none_read() -> None:
        # The log has the digest of every action's inputs, so a stub shows under whatever name it was read.
        if shell.read([bazel.programs / "grep", "-lsF", hashlib.sha256(TEST_FILE_STUB).hexdigest(), _LOG]):
            raise WithheldFileNeededError

    try:
        yield [f"--execution_log_binary_file={shell.work / _LOG}"]
    except BuildFailedError:
        require_none_read()
        raise
    require_none_read()

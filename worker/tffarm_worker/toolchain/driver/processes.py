"""Running the real compilers and linkers, for the driver in the sandbox."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

from tffarm_worker.toolchain.driver.caches.calls import Completed
from tffarm_worker.toolchain.driver.compiler import response_file


def capture(command: Sequence[str]) -> Completed:
    """Run a tool and hold back its output, since that may be cached, or the tool tried again with other flags."""
    return subprocess.run(command, capture_output=True, env=tool_environment(), check=False)


def pass_on(completed: Completed) -> int:
    """Print what a tool printed, and return its exit status."""
    sys.stderr.flush()
    sys.stdout.buffer.write(completed.stdout)
    sys.stderr.buffer.write(completed.stderr)
    return completed.returncode


def tool_environment() -> dict[str, str]:
    # A build tool may clear the environment. Without this variable, __DATE__ would differ from build to build.
    return {**os.environ, "SOURCE_DATE_EPOCH": "0"}


@contextmanager
def with_response_file(command: Sequence[str]) -> Iterator[list[str]]:
    """Yield the command with its arguments in a file, since they may be too long for a command line."""
    with temporary_response_file(command[1:]) as path:
        yield [command[0], f"@{path}"]


@contextmanager
def temporary_response_file(words: Sequence[str]) -> Iterator[str]:
    with NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(response_file(words))
        file.flush()
        yield file.name

"""Compiling installed wheels to bytecode. A sandbox cannot write beside their sources, so each import would repeat it.

Every build reads the result, so it is made by Python's compiler alone, and nothing of a wheel is imported.
"""

import re
from contextlib import ExitStack
from pathlib import Path
from threading import Lock

from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools

_TESTS = re.compile(r"(.*/)?tests/.*|.*_test\.py")
# It prints the number of each source that compiles. Some wheels have sources for other Pythons.
_COMPILE = """\
import py_compile, sys
for number, source in enumerate(sys.stdin.buffer.read().split(b"\\0")):
    try:
        py_compile.compile(source.decode(), "%s/%d" % (sys.argv[1], number), doraise=True)
    except (py_compile.PyCompileError, UnicodeError):
        continue
    print(number)
"""


class BytecodeCompiler(ExitStack):
    """Compiles for one version of Python, in a sandbox that it opens on first use. Any thread may use it."""

    def __init__(self, tools: BuildTools, sandboxes: Sandboxes, program: Path, version: str) -> None:
        super().__init__()
        self._tools = tools
        self._sandboxes = sandboxes
        self._program = program
        self._suffix = f".cpython-{version.replace('.', '')}.pyc"
        self._lock = Lock()
        self._shell: Shell | None = None

    def compile(self, site: Path, label: str) -> None:
        """Fill the `__pycache__` folders in a site-packages. No other call may have the same `label`."""
        sources = [path for path in site.rglob("*.py") if _is_worth_compiling(path.relative_to(site).as_posix())]
        sources = list(filter(Path.is_file, sources))
        if not sources:
            return
        shell = self._open()
        python = [str(self._tools.path(self._program)), "-ISB", "-W", "ignore", "-c", _COMPILE, label]
        listing = b"\0".join(bytes(self._tools.path(path)) for path in sources)
        # With this variable, every import would compare a digest of the source and not its time.
        numbers = shell.read(["env", "-u", "SOURCE_DATE_EPOCH", *python], stdin=listing).split()
        shell.copy_out({f"{label}/{number}": self._cached(sources[number]) for number in map(int, numbers)})

    def _cached(self, source: Path) -> Path:
        return source.parent / "__pycache__" / (source.stem + self._suffix)

    def _open(self) -> Shell:
        with self._lock:
            self._shell = self._shell or self.enter_context(self._sandboxes.shell())
            return self._shell


def _is_worth_compiling(name: str) -> bool:
    # A name near the file system's limit leaves no room for the suffix.
    return not _TESTS.fullmatch(name) and len(name.rpartition("/")[2].encode()) < 200

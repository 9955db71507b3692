"""Linking for a build tool, with as much of TensorFlow as the output turns out to need.

Few outputs need the runtime library, and reading it takes several times as long as the rest of a link.
"""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tffarm_worker.toolchain.driver.caches.calls import Completed
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.linker import BAD_SYMBOL_TABLE, LinkLine, stub_file_name, stub_link_command
from tffarm_worker.toolchain.driver.processes import capture, with_response_file

_LIST_UNDEFINED = "-Wl,-z,defs,--warn-unresolved-symbols,--no-fatal-warnings,--no-demangle"
_UNDEFINED = re.compile(rb"warning: undefined (?:\w+ )?symbol: (?!_?Py[A-Z_])(\S+)")


@dataclass(frozen=True, kw_only=True)
class Linker:
    """One link. `nm` is that program's path, and `scratch` a folder for temporary files."""

    config: DriverConfig
    nm: str
    arguments: Sequence[str]
    is_shared: bool
    scratch: Path

    def run(self, tensorflow: Sequence[str], *flags: str) -> Completed:
        extracted = self.scratch / "extracted"

        def run(command: list[str]) -> tuple[Completed, str]:
            extracted.write_text("")
            with with_response_file(command) as short:
                return capture(short), extracted.read_text("latin-1")

        return (
            LinkLine(
                config=self.config,
                arguments=[*self.arguments, *flags],
                tensorflow=tensorflow,
                has_old_cxx=self.is_shared,
                extracted_file=str(extracted),
            )
            .run(run)
            .outcome
        )

    def run_with_what_it_needs(self, tensorflow: list[str]) -> tuple[list[str], Completed]:
        """Add each of TensorFlow's libraries that defines a missing symbol. Return those that are linked, and how."""
        libraries = self.config.libraries
        result = self.run(tensorflow, _LIST_UNDEFINED)
        for library in (libraries.framework, libraries.runtime):
            undefined = set(_UNDEFINED.findall(result.stderr))
            files = [library, *libraries.dependencies] if library == libraries.framework else [library]
            found = undefined & _exports(self.nm, *files) if undefined and library not in tensorflow else None
            if found:
                tensorflow = list(dict.fromkeys([libraries.framework, library]))
                result = self.run(tensorflow, _LIST_UNDEFINED)
                if BAD_SYMBOL_TABLE.search(result.stderr.decode(errors="replace")):
                    tensorflow = [libraries.framework, self._stub(library, found)]
                    result = self.run(tensorflow, _LIST_UNDEFINED)
        # Whether a symbol may stay undefined is for the project's own flags to say, and then for the link check.
        return tensorflow, self.run(tensorflow) if b"undefined" in result.stderr else result

    def _stub(self, library: str, symbols: set[bytes]) -> str:
        """Make a library of the same soname that only defines these symbols."""
        name, source = posixpath.basename(library), self.scratch / "stub.s"
        source.write_bytes(b"".join(b'.globl "%s"\n"%s":\n' % (symbol, symbol) for symbol in sorted(symbols)))
        stub = str(self.scratch / stub_file_name(name))
        capture(stub_link_command(self.config.clang, name, str(source), stub))
        return stub


def _exports(nm: str, *libraries: str) -> set[bytes]:
    listing = capture([nm, "--dynamic", "--defined-only", "--no-sort", "--just-symbols", *libraries]).stdout
    return {line.partition(b"@")[0] for line in listing.splitlines()}

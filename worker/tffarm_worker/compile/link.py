"""Linking an op with the driver's link line, and with as little of TensorFlow as it needs."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.report import Finding
from tffarm.model.plan import LibraryPlan
from tffarm.platforms import MACOS
from tffarm.results import FailureKind
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.compile.compilations import Compilation
from tffarm_worker.compile.link_inputs import LinkInputs, siblings_of
from tffarm_worker.context.failures import failed
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import SOURCES, Outcome, Shell
from tffarm_worker.toolchain.driver.config import Clang, DriverConfig
from tffarm_worker.toolchain.driver.linker import (
    BAD_SYMBOL_TABLE,
    LinkLine,
    device_link_command,
    dialect_of,
    shared_library_flags,
    stub_file_name,
    stub_link_command,
)
from tffarm_worker.verify.binaries import OUTPUTS, run_path

_UNDEFINED = re.compile(r"error: undefined (\w+ )?symbol")
_DEBUG_FLAG = re.compile("-g(?!0)|-G$")


@dataclass(frozen=True, kw_only=True)
class OpLinker:
    """Links the libraries of one request, into the sandbox's `OUTPUTS`."""

    shell: Shell
    inputs: LinkInputs
    release: UnpackedRelease
    journal: Journal
    scratch: Path

    def link_all(
        self, libraries: Sequence[LibraryPlan], compilations: Sequence[Sequence[Compilation]]
    ) -> dict[str, str]:
        """Link each library from its compilations, and return the linker's errors for those with undefined symbols.

        Such a library is made regardless, so that the link check can find the cause.
        """
        errors: dict[str, str] = {}
        linked: set[str] = set()
        if folders := sorted({posixpath.dirname(library.name) for library in libraries} - {""}):
            self.shell.run_checked(["mkdir", "-p", *(f"{OUTPUTS}/{folder}" for folder in folders)])
        for library, own in zip(libraries, compilations, strict=True):
            name = f"{library.name}.so"
            self.journal.progress(f"Linking {name}")
            config, siblings = own[0].compiler.config, siblings_of(library, linked)
            inputs = [*self._objects(library, own), *self.inputs.words(library, siblings)]
            # The driver's own flags already have the library's folder.
            origin = "@loader_path" if config.clang.platform.system is MACOS else "$ORIGIN"
            inputs += [
                f"-Wl,-rpath,{folder}" for folder in run_path(name, siblings.values(), origin) if folder != origin
            ]
            # The static libstdc++ has debugging information of its own, ten times the size of a small op.
            if not any(map(_has_debug_info, own)):
                inputs.append("-Wl,-S")
            if error := self._link(config, name, inputs):
                errors[name] = error
            linked.add(name)
        return errors

    def _link(self, config: DriverConfig, name: str, inputs: Sequence[str]) -> str | None:
        """Link with the framework library, and with the runtime library too if a symbol is missing without it."""
        framework, runtime = config.libraries.framework, config.libraries.runtime
        tensorflow = [framework]
        outcome = self._run(config, name, inputs, tensorflow)
        if _UNDEFINED.search(outcome.output):
            self.journal.progress(f"Linking {name} again, with {self.release.runtime.name}")
            tensorflow = [framework, runtime]
            outcome = self._run(config, name, inputs, tensorflow)
            if BAD_SYMBOL_TABLE.search(outcome.output):
                self._run(config, name, inputs, [framework], allow_undefined=True)
                tensorflow = [framework, self._runtime_stub(config.clang, name)]
                outcome = self._run(config, name, inputs, tensorflow)
        undefined = outcome.output if _UNDEFINED.search(outcome.output) else None
        if undefined:
            outcome = self._run(config, name, inputs, tensorflow, allow_undefined=True)
        if not outcome.succeeded:
            raise failed(FailureKind.LINK, f"{name} does not link.", outcome.output)
        return undefined

    def _run(
        self,
        config: DriverConfig,
        name: str,
        inputs: Sequence[str],
        tensorflow: Sequence[str],
        *,
        allow_undefined: bool = False,
    ) -> Outcome:
        def run(command: list[str]) -> tuple[Outcome, str]:
            extracted = bytearray()
            return self.shell.run(command, cwd=SOURCES, stdout=extracted.extend), extracted.decode(errors="replace")

        platform = config.clang.platform
        flags = shared_library_flags(platform, posixpath.basename(name), allow_undefined=allow_undefined)
        arguments = [*flags, *dialect_of(platform).as_needed, *inputs, "-o", f"../{OUTPUTS}/{name}"]
        result = LinkLine(config=config, arguments=arguments, tensorflow=tensorflow, has_old_cxx=True).run(run)
        if result.raised_floor:
            self.journal.warn(_floor_raised(name))
        return result.outcome

    def _runtime_stub(self, clang: Clang, name: str) -> str:
        """Make a library with the soname of TensorFlow's runtime library, and just the symbols that the op needs."""
        runtime, draft = self.release.runtime, self.scratch / "draft.so"
        self.shell.copy_out({f"{OUTPUTS}/{name}": draft})
        with read_binary(draft, name=name) as op, read_binary(runtime) as library:
            # A symbol that has a version was found in the C or C++ library, of which TensorFlow has copies.
            symbols = [one.name for one in op.imports if not one.version and library.defines(one.name)]
            soname = library.soname or runtime.name
        self.shell.copy_into({"stub.s": "".join(f'.globl "{symbol}"\n"{symbol}":\n' for symbol in symbols)})
        stub = stub_file_name(runtime.name)
        self.shell.run_checked(stub_link_command(clang, soname, "stub.s", stub))
        return str(self.shell.work / stub)

    def _objects(self, library: LibraryPlan, compilations: Sequence[Compilation]) -> list[str]:
        """Return the library's objects, with one more that joins their device code if that is relocatable."""
        objects = [f"../{compilation.object}" for compilation in compilations]
        on_device = [compilation for compilation in compilations if compilation.compiler.language == "cuda"]
        if not (library.relocatable_device_code and on_device):
            return objects
        first, parts = on_device[0], [f"../{compilation.object}" for compilation in on_device]
        joined = f"../{first.stem}-device.o"
        command = device_link_command(first.compiler.cuda, f"../{first.host_flags_file}", parts, joined)
        outcome = self.shell.run(command, cwd=SOURCES)
        if not outcome.succeeded:
            raise failed(FailureKind.LINK, f"The device code of {library.name} does not link.", outcome.output)
        return [*objects, joined]


def _has_debug_info(compilation: Compilation) -> bool:
    flags = compilation.compiler.flags
    return any(_DEBUG_FLAG.match(flag.name) for flag in (*flags.host, *flags.nvcc))


def _floor_raised(name: str) -> Finding:
    return Finding(
        code="runtime-floor-raised",
        severity="warning",
        message=f"{name} uses locales or streams in a way that needs a newer libstdc++ than TensorFlow itself does.",
        fix="Nothing, if the machines that run it have the GLIBCXX version that its link check lists.",
    )

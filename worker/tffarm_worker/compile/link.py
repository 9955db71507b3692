"""Linking an op: its objects, its own dependencies, the C++ library, and TensorFlow last."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.report import Finding
from tffarm.model.plan import LibraryPlan
from tffarm.results import FailureKind
from tffarm_worker.compile.link_inputs import LinkInputs
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Outcome, Shell
from tffarm_worker.toolchain import libstdcxx
from tffarm_worker.toolchain.abi import stamp_flags
from tffarm_worker.toolchain.compilation import Compilation
from tffarm_worker.toolchain.cuda import prepare_cuda_libraries
from tffarm_worker.toolchain.macos import prepare_libcxx_stub
from tffarm_worker.toolchain.symbol_table import linkable_framework
from tffarm_worker.toolchain.toolchain import Toolchain
from tffarm_worker.verify.binaries import OUTPUTS

_UNDEFINED = re.compile(r"error: undefined (\w+ )?symbol")


@dataclass(frozen=True, kw_only=True)
class Linked:
    name: str
    undefined: Outcome | None
    """The linker's refusal, if the library was then made regardless for the link check to find the cause."""


class Linker:
    def __init__(self, context: BuildContext, toolchain: Toolchain) -> None:
        self._context = context
        self._toolchain = toolchain
        self._is_macos = context.plan.target.platform.is_macos
        clang, release = toolchain.clang, toolchain.release
        if self._is_macos:
            self._old_runtime = self._whole_runtime = [
                context.tools.path(prepare_libcxx_stub(context, clang.target_prefix, release))
            ]
        else:
            runtime = libstdcxx.prepare_libstdcxx(context, clang, release)
            self._old_runtime, self._whole_runtime = (
                list(map(context.tools.path, runtime.old)),
                [context.tools.path(runtime.whole)],
            )
        self._framework = context.tools.path(linkable_framework(context, release))
        self._stamp = stamp_flags(context, release)
        self._linked: set[str] = set()

    def link(self, shell: Shell, library: LibraryPlan, compilations: Sequence[Compilation], own: LinkInputs) -> Linked:
        name = f"{library.name}.so"
        self._context.journal.progress(f"Linking {name}")
        release = self._toolchain.release
        inputs = [f"../{file}" for file in self._objects(shell, library, compilations)]
        inputs += [*own.words(library, self._linked), *self._dependencies(library)]
        # The static libstdc++ has debugging information of its own, ten times the size of a small op.
        flags = (flag for compilation in compilations for flag in (*compilation.flags.host, *compilation.flags.nvcc))
        inputs += [] if any(re.match("-g(?!0)|-G$", flag.name) for flag in flags) else ["-Wl,-S"]
        runtime, tensorflow = self._old_runtime, [self._framework]
        outcome, extracted = self._run(shell, name, inputs, [*runtime, *tensorflow])
        if _UNDEFINED.search(outcome.output):
            self._context.journal.progress(f"Linking {name} again, with {release.runtime.name}")
            tensorflow.append(self._context.tools.path(release.runtime))
            outcome, extracted = self._run(shell, name, inputs, [*runtime, *tensorflow])
        # lld refuses that library's symbol table in some releases, such as 1.15 and 2.12. The loader does not.
        if tensorflow[1:] and re.search("version definition index 0|invalid local symbol", outcome.output):
            self._run(shell, name, inputs, [*runtime, *tensorflow[:1]], complete=False)
            tensorflow[1:] = [self._runtime_stand_in(shell, name)]
            outcome, extracted = self._run(shell, name, inputs, [*runtime, *tensorflow])
        if libstdcxx.STATEFUL.search(extracted):
            self._context.journal.warn(_floor_raised(name))
            runtime = self._whole_runtime
            outcome, _ = self._run(shell, name, inputs, [*runtime, *tensorflow])
        undefined = outcome if _UNDEFINED.search(outcome.output) else None
        if undefined:
            outcome, _ = self._run(shell, name, inputs, [*runtime, *tensorflow], complete=False)
        if not outcome.succeeded:
            raise failed(FailureKind.LINK, f"{name} does not link.", outcome.output)
        self._linked.add(name)
        return Linked(name=name, undefined=undefined)

    def _run(
        self, shell: Shell, name: str, inputs: list[str], libraries: list[PurePosixPath], *, complete: bool = True
    ) -> tuple[Outcome, str]:
        """The outcome, and the linker's list of what it took from static libraries."""
        if self._is_macos:
            kind = ["-dynamiclib", "-install_name", f"@rpath/{name}", "-Wl,-rpath,@loader_path,-adhoc_codesign"]
            kind += [] if complete else ["-Wl,-undefined,dynamic_lookup"]
            system = []
        else:
            # The old kind of run path also serves the libraries that those delivered with the op need.
            kind = ["-shared", f"-Wl,-soname,{name},-rpath,$ORIGIN,--disable-new-dtags,-z,noexecstack,--as-needed"]
            kind += ["-Wl,--exclude-libs,libstdc++.a,--gc-sections,--why-extract=-", *["-Wl,-z,defs"] * complete]
            system = ["-lm", "-lgcc_s", "-lpthread", "-ldl", "-lrt"]
        extracted = bytearray()
        named = [word for library in libraries for word in self._naming(library)]
        argv = [*self._toolchain.clang.link, *kind, *self._stamp, *inputs, *named, *system]
        outcome = shell.run([*argv, "-o", f"../{OUTPUTS}/{name}"], cwd=SOURCES, stdout=extracted.extend)
        return outcome, extracted.decode(errors="replace")

    def _runtime_stand_in(self, shell: Shell, name: str) -> PurePosixPath:
        """A library with the name of TensorFlow's second one, and just what the op needs of it."""
        runtime, draft = self._toolchain.release.runtime, self._context.scratch / "draft.so"
        shell.copy_out({f"{OUTPUTS}/{name}": draft})
        with read_binary(draft, name=name) as op, read_binary(runtime) as library:
            # A symbol that has a version was found in the C or C++ library, of which TensorFlow has copies.
            symbols = [one.name for one in op.imports if not one.version and library.defines(one.name)]
            soname = library.soname or runtime.name
        shell.copy_into({"stand_in.s": "".join(f'.globl "{symbol}"\n"{symbol}":\n' for symbol in symbols)})
        link = ["-shared", "-nostdlib", f"-Wl,-soname,{soname}", "stand_in.s", "-o", runtime.name]
        shell.run_checked([*self._toolchain.clang.link, *link])
        return shell.work / runtime.name

    def _naming(self, library: PurePosixPath) -> list[str]:
        """Given by its path, a shared library without a soname would be recorded under that path."""
        is_shared = ".so" in library.suffixes and not self._is_macos
        return [f"-L{library.parent}", f"-l:{library.name}"] if is_shared else [str(library)]

    def _objects(self, shell: Shell, library: LibraryPlan, compilations: Sequence[Compilation]) -> list[str]:
        objects = [compilation.object for compilation in compilations]
        on_device = [compilation for compilation in compilations if compilation.language == "cuda"]
        if library.relocatable_device_code and self._toolchain.cuda and on_device:
            joined = f"{on_device[0].stem}-device.o"
            parts = [*(f"../{c.object}" for c in on_device), f"-L{self._toolchain.cuda.library_dir}"]
            argv = [*self._toolchain.cuda.nvcc, f"-Xcompiler=@../{on_device[0].stem}.flags", "-dlink", *parts]
            outcome = shell.run([*argv, "-o", f"../{joined}"], cwd=SOURCES)
            if not outcome.succeeded:
                raise failed(FailureKind.LINK, f"The device code of {library.name} does not link.", outcome.output)
            objects.append(joined)
        return objects

    def _dependencies(self, library: LibraryPlan) -> list[str]:
        """Where the libraries of packages and of CUDA are, and CUDA's runtime."""
        context, cuda = self._context, self._toolchain.cuda
        of_cuda = prepare_cuda_libraries(context, cuda, library.cuda_libraries)
        folders = [context.tools.path(context.tools.packages(packages)) / "lib" for packages in library.packages]
        folders += [*of_cuda.library_dirs, *([of_cuda.driver_stub.parent] if of_cuda.driver_stub else [])]
        # Before TensorFlow, whose CUDA builds export their own copy of the runtime and whose CPU builds do not.
        return [f"-L{folder}" for folder in folders] + (["-lcudadevrt", "-lcudart_static"] if cuda else [])


def _floor_raised(name: str) -> Finding:
    return Finding(
        code="runtime-floor-raised",
        severity="warning",
        message=f"{name} uses locales or streams in a way that needs a newer libstdc++ than TensorFlow itself does.",
        fix="Nothing, if the machines that run it have the GLIBCXX version that its link check lists.",
    )

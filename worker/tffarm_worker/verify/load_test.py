"""The load test: opening a binary in the sandbox, with the real loader and the real TensorFlow."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import cache
from pathlib import Path, PurePosixPath
from threading import Thread
from typing import Self

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.report import LoadTest
from tffarm.linkcheck.tables.libraries import known_library
from tffarm.platforms import MACOS, Platform
from tffarm_worker.context.failures import failed
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.context.uploads import NEEDS_A_SANDBOX
from tffarm_worker.toolchain.clang import prepare_clang, prepare_target_libraries
from tffarm_worker.toolchain.driver.linker import plain_link_command
from tffarm_worker.toolchain.emulator import prepare_emulator
from tffarm_worker.verify.probe import Trials, failed_load, read_trials
from tffarm_worker.verify.sanitizers import ASAN_OPTIONS

_MAX_OUTPUT_BYTES = 64 << 20
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2"}
_NATIVE_LOADER = "/lib64/ld-linux-x86-64.so.2"


class LoadTester:
    """Runs load tests against one TensorFlow, under an emulator if the platform needs one.

    `framework` and `runtime` are TensorFlow's two libraries. Without a `runtime`, only `open_alone` works. With
    `python`, the path of a libpython, a library may also be an extension module.
    """

    def __init__(
        self,
        tools: BuildTools,
        sandboxes: Sandboxes,
        platform: Platform,
        framework: Path,
        runtime: Path | None,
        python: Path | None = None,
    ) -> None:
        self._tools = tools
        self._sandboxes = sandboxes
        self._platform = platform
        tensorflow = [framework, runtime] if runtime else [framework]
        self._tensorflow = [tools.path(library) for library in tensorflow]
        # A conda environment's Python finds these for an op, also those that TensorFlow itself does not load.
        self._dependencies = [tools.path(folder) for folder in framework.parents[1].glob("tensorflow.libs")]
        self._not_run = _reason_not_to_run(platform, *tensorflow)
        if not sandboxes.may_load_tensorflow:
            self._not_run = LoadTest(status="not-run", reason=NEEDS_A_SANDBOX)
        traits = platform.traits
        if platform.system is MACOS:
            return
        if traits.emulator:
            emulator = prepare_emulator(tools, platform)
            self._sysroot, self._emulator = emulator.sysroot, emulator.command
            cxx_runtime = next(prepare_target_libraries(tools, platform).glob("lib/gcc/*/*/libstdc++.so.6")).parent
        else:
            root = tools.packages("cpu/root")
            self._sysroot = tools.path(root) / traits.triple / "sysroot"
            self._emulator, cxx_runtime = [], root / "lib"
        self._cxx_runtime = tools.path(cxx_runtime)
        if runtime and not self._not_run:
            self._probe = tools.path(self._prepare_probe())
            self._python = tools.path(python) if python else self._prepare_python_stub(runtime)

    def open_c_api(self, shell: Shell, library: PurePosixPath) -> LoadTest:
        """Do as a language binding does: `dlopen` that library alone, and call the C API through its handle."""
        result = self._not_run or self._run_probe(shell, [library], [], iter([]), _QUIET)
        return result if isinstance(result, LoadTest) else LoadTest(status="passed")

    def open_alone(self, shell: Shell, library: PurePosixPath) -> LoadTest:
        """Bind every symbol of a library and run its initialisers. This needs no compiler."""
        if self._not_run:
            return self._not_run
        settings = {"LD_BIND_NOW": "1", "LD_PRELOAD": library.name, **_QUIET}
        command = self._command([self._sysroot / "usr/bin/getconf", "PAGESIZE"], [library.parent], settings)
        outcome = shell.run(command, stdout=lambda data: None)
        passed = outcome.succeeded and "cannot be preloaded" not in outcome.output
        return LoadTest(status="passed") if passed else failed_load(outcome.output, outcome.status)

    def open_ops(
        self, shell: Shell, library_path: Sequence[PurePosixPath], ops: Iterator[bytes], asan: str | None = None
    ) -> Trials | LoadTest:
        """Load TensorFlow, and then try the op libraries whose paths `ops` yields, one on each line.

        If TensorFlow itself cannot be run, the result is one load test for them all. `asan` is the path of
        AddressSanitizer's runtime, if they need it.
        """
        settings = _QUIET | {"LD_PRELOAD": asan, "ASAN_OPTIONS": ASAN_OPTIONS} if asan else _QUIET
        return self._not_run or self._run_probe(shell, self._tensorflow, library_path, ops, settings)

    def open_program(self, shell: Shell, library_path: Sequence[PurePosixPath], program: str) -> LoadTest:
        """Do as `ldd -r` does: have the loader bind every symbol of a program, and stop before the program starts."""
        settings = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}
        folders = [*library_path, self._tensorflow[0].parent]
        outcome = shell.run(self._command([_NATIVE_LOADER, program], folders, settings))
        problems = re.findall(r"^.*(?:not found|undefined symbol).*$", outcome.output, re.MULTILINE)
        if outcome.succeeded and not problems:
            return LoadTest(status="passed")
        if self._sandboxes.is_for_upload:
            tensorflow_alone = self.open_ops(shell, library_path, iter([]))
            if isinstance(tensorflow_alone, LoadTest):
                return tensorflow_alone
        return LoadTest(status="failed", reason="\n".join(problems[:10]) or outcome.output[-4000:])

    def _run_probe(
        self,
        shell: Shell,
        libraries: Sequence[PurePosixPath],
        library_path: Sequence[PurePosixPath],
        ops: Iterator[bytes],
        settings: dict[str, str],
    ) -> Trials | LoadTest:
        output = bytearray()

        def keep(data: bytes) -> None:
            output.extend(data)
            if len(output) > _MAX_OUTPUT_BYTES:
                kind = self._sandboxes.journal.failure_kind
                raise failed(kind, f"Loading printed more than {_MAX_OUTPUT_BYTES:,} bytes.")

        command = self._command([self._probe, self._python, *libraries], library_path, settings)
        # The probe loads TensorFlow and then waits for its input.
        is_shared = self._sandboxes.has_public_tensorflow and libraries == self._tensorflow and not self._emulator
        is_from_tools = not library_path and "LD_PRELOAD" not in settings
        outcome = shell.run(command, stdin=ops, stdout=keep, may_start_early=is_shared and is_from_tools)
        trials = read_trials(output.decode(errors="replace"), outcome.output)
        has_failed_library = any(kind == "load" and not trial.passed for (kind, _), trial in trials.items())
        if trials and (outcome.succeeded or has_failed_library):
            return trials
        failure = failed_load(outcome.output, outcome.status)
        if self._sandboxes.is_for_upload and not trials:
            # It may need its own machine's libraries, glibc or processor, which says nothing of the op.
            return LoadTest(status="not-run", reason=f"the upload itself does not load on the farm: {failure.reason}")
        return failure

    def _command(
        self, argv: Sequence[str | PurePosixPath], library_path: Sequence[PurePosixPath], settings: dict[str, str]
    ) -> list[str | PurePosixPath]:
        path = ":".join(map(str, [*library_path, *self._dependencies, self._cxx_runtime]))
        pairs = [f"{name}={value}" for name, value in (settings | {"LD_LIBRARY_PATH": path}).items()]
        if self._emulator:
            return [*self._emulator, *(word for pair in pairs for word in ("-E", pair)), *argv]
        return ["env", *pairs, *argv]

    def _prepare_probe(self) -> Path:
        def make(folder: Path) -> None:
            clang = prepare_clang(self._tools, self._platform)
            with self._sandboxes.shell() as shell:
                shell.copy_into({"probe.c": Path(__file__).with_name("probe.c")})
                shell.run_checked(
                    plain_link_command(
                        clang, ["-O1", "probe.c", "-ldl", "-Wl,--no-as-needed", "-lpthread", "-o", "probe"]
                    )
                )
                shell.copy_out({"probe": folder / "probe"})
            (folder / "probe").chmod(0o755)

        return self._tools.once(f"probe/{self._platform}", make) / "probe"

    def _prepare_python_stub(self, runtime: Path) -> PurePosixPath | str:
        """Return a library that defines the symbols that TensorFlow needs of Python, or "" if it needs none.

        Up to 2.11 the C API is inside a Python extension, which loads once something defines those symbols.
        """
        source = "".join(f"char {symbol}[1024];\n" for symbol in _python_symbols(runtime))
        if not source:
            return ""

        def make(folder: Path) -> None:
            clang = prepare_clang(self._tools, self._platform)
            with self._sandboxes.shell() as shell:
                shell.copy_into({"python.c": source})
                shell.run_checked(plain_link_command(clang, ["-shared", "-fPIC", "python.c", "-o", "python.so"]))
                shell.copy_out({"python.so": folder / "python.so"})

        name = f"python/{self._platform}-{hashlib.sha256(source.encode()).hexdigest()}"
        return self._tools.path(self._tools.once(name, make) / "python.so")


class LoadSession:
    """The load tests of one build's binaries, in one sandbox. Paths are relative to the sandbox's work folder."""

    def __init__(self, tester: LoadTester, shell: Shell, library_path: Sequence[PurePosixPath]) -> None:
        self._tester = tester
        self._shell = shell
        self._library_path = library_path
        self._libraries: Future[bytes] = Future()
        self._result: Future[Trials | LoadTest] = Future()
        self._probe = Thread(target=self._run_probe, name="probe", daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if not self._libraries.done():
            self._libraries.set_result(b"")

    def preload_tensorflow(self) -> None:
        """Start loading TensorFlow in the background, so that `load_libraries` need not wait for it."""
        if self._probe.ident is None:
            self._probe.start()

    def load_libraries(self, libraries: Sequence[str], asan: str | None = None) -> Trials | LoadTest:
        """Try these op libraries in TensorFlow, after the runtime `asan` if any. A session does this only once."""
        paths = b"\n".join(bytes(self._shell.work / library) for library in libraries)
        if asan:
            # The probe that may be waiting has loaded TensorFlow already, so it is too late for that one.
            self._libraries.set_result(b"")
            return self._tester.open_ops(self._shell, self._library_path, iter([paths]), f"./{asan}")
        self.preload_tensorflow()
        self._libraries.set_result(paths)
        return self._result.result()

    def load_program(self, program: str) -> LoadTest:
        return self._tester.open_program(self._shell, self._library_path, program)

    def _run_probe(self) -> None:
        def wait_for_libraries() -> Iterator[bytes]:
            yield self._libraries.result()

        try:
            self._result.set_result(self._tester.open_ops(self._shell, self._library_path, wait_for_libraries()))
        except Exception as error:
            self._result.set_exception(error)


@cache
def _reason_not_to_run(platform: Platform, *tensorflow: Path) -> LoadTest | None:
    if platform.system is MACOS:
        return LoadTest(status="not-run", reason="a Linux worker cannot run macOS code")
    for path in tensorflow:
        with read_binary(path) as library:
            needed = [name for name in library.needed if (known := known_library(name)) and known.provider == "cuda"]
        # conda-forge's builds come with the NCCL that they link.
        needed = [name for name in needed if not os.path.lexists(tensorflow[0].parent / name)]
        if needed:
            return LoadTest(status="not-run", reason=f"this TensorFlow loads only with {', '.join(needed)}")
    return None


@cache
def _python_symbols(runtime: Path) -> list[str]:
    with read_binary(runtime) as library:
        return [wanted.name for wanted in library.imports if re.fullmatch(r"_?Py\w+", wanted.name)]

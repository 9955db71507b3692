"""The load test: opening a library in the sandbox, with the real loader and the real TensorFlow."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from threading import Thread

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.report import LoadTest
from tffarm.linkcheck.tables.libraries import known_library
from tffarm.platforms import MACOS, Platform
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import Shell
from tffarm_worker.toolchain.clang import prepare_clang
from tffarm_worker.verify.probe import Trials, failed_load, read_trials

_MAX_ANSWER_BYTES = 64 << 20
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2"}


class LoadTester:
    """`framework` and `runtime` are TensorFlow's two libraries. Without a `runtime`, only `open_alone` works."""

    def __init__(self, context: BuildContext, framework: Path, runtime: Path | None) -> None:
        self._context = context
        self._platform = context.plan.target.platform
        self._tensorflow = [framework, *([runtime] if runtime else [])]
        self._not_run = _obstacle(self._platform, *self._tensorflow)
        if self._not_run:
            return
        traits = self._platform.traits
        if traits.emulator:
            qemu = context.tools.packages("cpu/qemu")
            self._system = context.tools.path(qemu) / traits.triple / "sysroot"
            self._emulator = [str(context.tools.path(qemu) / "bin" / traits.emulator), "-L", str(self._system)]
            cxx_runtime = next(
                context.tools.packages(f"cpu/{self._platform}").glob("lib/gcc/*/*/libstdc++.so.6")
            ).parent
        else:
            root = context.tools.packages("cpu/root")
            self._system = context.tools.path(root) / traits.triple / "sysroot"
            self._emulator, cxx_runtime = [], root / "lib"
        self._library_path = [context.tools.path(cxx_runtime)]
        if runtime:
            self._probe = context.tools.path(self._prepare_probe())
            self._python = self._prepare_python_stand_in(runtime)

    @classmethod
    def of(cls, context: BuildContext, release: UnpackedRelease) -> "LoadTester":
        return cls(context, release.framework, release.runtime)

    @contextmanager
    def ahead(
        self, shell: Shell, library_path: Sequence[PurePosixPath] = ()
    ) -> Iterator[Callable[[Sequence[str]], Trials | LoadTest]]:
        """Start loading TensorFlow now, and give the function that then tries op libraries, named by their paths.

        That returns one load test for them all if TensorFlow itself cannot be run.
        """
        if not_run := self._not_run:
            yield lambda ops: not_run
            return
        chosen: Future[bytes] = Future()
        result: Future[Trials | LoadTest] = Future()

        def run() -> None:
            try:
                libraries = [self._context.tools.path(library) for library in self._tensorflow]
                result.set_result(self._run_probe(shell, libraries, library_path, (chosen.result() for _ in "1")))
            except Exception as error:
                result.set_exception(error)

        def test(ops: Sequence[str]) -> Trials | LoadTest:
            chosen.set_result(b"\n".join(bytes(shell.work / op) for op in ops))
            return result.result()

        Thread(target=run, name="probe", daemon=True).start()
        try:
            yield test
        finally:
            if not chosen.done():
                chosen.set_result(b"")

    def open_c_api(self, shell: Shell, library: PurePosixPath) -> LoadTest:
        """As a binding does: `dlopen` that library alone, and call the C API through its handle."""
        answer = self._not_run or self._run_probe(shell, [library], [], iter([]))
        return answer if isinstance(answer, LoadTest) else LoadTest(status="passed")

    def open_alone(self, shell: Shell, library: PurePosixPath) -> LoadTest:
        """Bind every symbol and run the initialisers. This needs no compiler."""
        if self._not_run:
            return self._not_run
        settings = {"LD_BIND_NOW": "1", "LD_PRELOAD": library.name, **_QUIET}
        command = self._command([self._system / "usr/bin/getconf", "PAGESIZE"], [library.parent], settings)
        outcome = shell.run(command, stdout=lambda data: None)
        passed = outcome.succeeded and "cannot be preloaded" not in outcome.output
        return LoadTest(status="passed") if passed else failed_load(outcome.output, outcome.status)

    def _run_probe(
        self,
        shell: Shell,
        libraries: Sequence[PurePosixPath],
        library_path: Sequence[PurePosixPath],
        ops: Iterator[bytes],
    ) -> Trials | LoadTest:
        answer = bytearray()

        def keep(data: bytes) -> None:
            answer.extend(data)
            if len(answer) > _MAX_ANSWER_BYTES:
                raise failed(
                    self._context.journal.failure_kind, f"Loading printed more than {_MAX_ANSWER_BYTES:,} bytes."
                )

        command = self._command([self._probe, self._python, *libraries], library_path, _QUIET)
        outcome = shell.run(command, stdin=ops, stdout=keep)
        trials = read_trials(answer.decode(errors="replace"), outcome.output)
        blames_a_library = any(kind == "load" and not trial.passed for (kind, _), trial in trials.items())
        return (
            trials
            if trials and (outcome.succeeded or blames_a_library)
            else failed_load(outcome.output, outcome.status)
        )

    def _command(
        self, argv: Sequence[str | PurePosixPath], library_path: Sequence[PurePosixPath], settings: dict[str, str]
    ) -> list[str | PurePosixPath]:
        path = ":".join(map(str, [*library_path, *self._library_path]))
        pairs = [f"{name}={value}" for name, value in (settings | {"LD_LIBRARY_PATH": path}).items()]
        if self._emulator:
            return [*self._emulator, *(word for pair in pairs for word in ("-E", pair)), *argv]
        return ["env", *pairs, *argv]

    def _prepare_probe(self) -> Path:
        def make(folder: Path) -> None:
            clang = prepare_clang(self._context)
            with self._context.sandboxes.shell() as shell:
                shell.copy_into({"probe.c": Path(__file__).with_name("probe.c")})
                shell.run_checked(
                    [*clang.link, "-O1", "probe.c", "-ldl", "-Wl,--no-as-needed", "-lpthread", "-o", "probe"]
                )
                shell.copy_out({"probe": folder / "probe"})
            (folder / "probe").chmod(0o755)

        return self._context.tools.once(f"probe/{self._platform}", make) / "probe"

    def _prepare_python_stand_in(self, runtime: Path) -> PurePosixPath | str:
        """Up to 2.11 the C API is inside a Python extension, which loads once something defines Python's symbols."""
        symbols = _python_symbols(runtime)
        if not symbols:
            return ""

        def make(folder: Path) -> None:
            clang = prepare_clang(self._context)
            with self._context.sandboxes.shell() as shell:
                shell.copy_into({"python.c": "".join(f"char {symbol}[1024];\n" for symbol in symbols)})
                shell.run_checked([*clang.link, "-shared", "-fPIC", "python.c", "-o", "python.so"])
                shell.copy_out({"python.so": folder / "python.so"})

        return self._context.tools.path(
            self._context.tools.once(f"python/{self._context.plan.wheel.label}", make) / "python.so"
        )


@cache
def _obstacle(platform: Platform, *tensorflow: Path) -> LoadTest | None:
    if platform.system is MACOS:
        return LoadTest(status="not-run", reason="a Linux worker cannot run macOS code")
    for path in tensorflow:
        with read_binary(path) as library:
            needed = [name for name in library.needed if (known := known_library(name)) and known.provider == "cuda"]
        if needed:
            return LoadTest(status="not-run", reason=f"this TensorFlow loads only with {', '.join(needed)}")
    return None


@cache
def _python_symbols(runtime: Path) -> list[str]:
    with read_binary(runtime) as library:
        return [wanted.name for wanted in library.imports if re.fullmatch(r"_?Py\w+", wanted.name)]

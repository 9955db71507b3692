"""Serving a build tool's call of the compiler from the caches."""

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

from tffarm.model.flags import Flag
from tffarm_worker.toolchain.driver import safe_flags
from tffarm_worker.toolchain.driver.caches.files import DiskFiles, Files
from tffarm_worker.toolchain.driver.caches.headers import BLAMES_HEADER, Candidate, HeaderSpec, parsing_flags
from tffarm_worker.toolchain.driver.caches.inputs import dependencies_in
from tffarm_worker.toolchain.driver.caches.objects import Job, ObjectCache, Result
from tffarm_worker.toolchain.driver.caches.relay import Worker
from tffarm_worker.toolchain.driver.compiler import Compiler

Completed = subprocess.CompletedProcess[bytes]

_OBJECT = "object"
_KNOWN_OUTPUTS = {"-o", "-MD", "-MMD", "-MF", "-MT", "-MQ", "-MP"}
# These make a compiler read or write what its command does not show.
_READ_BY_COMPILERS = re.compile(
    r"(C|C_INCLUDE_|CPLUS_INCLUDE_|COMPILER_)PATH|GCC_EXEC_PREFIX|\w*DEPENDENCIES\w*|LD_PRELOAD"
    r"|CCC_\w+|CC_(PRINT|LOG)_\w+|NVCC_(PREPEND_FLAGS|APPEND_FLAGS|CCBIN)"
    r"|(CUDAFE|PTXAS|NVVM|OPENCC)_FLAGS|INCLUDES|SYSTEM_INCLUDES"
)


def can_use_caches(compiler: Compiler, source: str, outputs: Sequence[Flag]) -> bool:
    """Return whether a call makes just an object and its list of dependencies, from inputs that can all be known."""
    has_cuda = compiler.language == "cuda"
    socket = compiler.config.caches.socket
    return (
        socket is not None
        and Path(socket).exists()
        and compiler.lists_dependencies
        and (compiler.uses_nvcc or not has_cuda)
        and safe_flags.are_safe(compiler.flags, may_read_anywhere=True)
        and all(flag.name in _KNOWN_OUTPUTS for flag in outputs)
        and not any(path == "-" or path.startswith(("/dev/", "/proc/")) for path in (source, *_values(outputs)))
        and not any(value and _READ_BY_COMPILERS.fullmatch(name) for name, value in os.environ.items())
    )


def compile_with_caches(
    compiler: Compiler, source: str, outputs: Sequence[Flag], run: Callable[[list[str]], Completed]
) -> Completed:
    """Make what `outputs` ask for. `run` compiles, with flags that name its outputs and any precompiled header."""
    caches = compiler.config.caches
    assert caches.socket
    files, worker, job = DiskFiles(caches.fixed_dirs, caches.work), Worker(caches.socket), Job(compiler, source)
    cache, path = ObjectCache(worker, files), Path(_last(outputs, "-o") or f"{Path(source).stem}.o")

    if hit := cache.find([job])[0]:
        result, inputs = hit
        path.unlink(missing_ok=True)
        path.write_bytes(result.files[_OBJECT])
        _write_depfile(outputs, path, inputs.read)
        worker.send({"action": "count", "outcome": "unchanged"})
        return Completed([], 0, b"", result.output.encode(errors="surrogateescape"))

    header = _choose_header(worker, files, compiler, source)
    with NamedTemporaryFile() as depfile:
        started = os.fstat(depfile.fileno()).st_ctime_ns
        words = ["-o", str(path), "-MD", "-MT", _OBJECT, "-MF", depfile.name]
        completed = run([*header.flags, *words] if header else words)
        if header and completed.returncode and BLAMES_HEADER.search(completed.stderr.decode(errors="replace")):
            header, completed = None, run(words)
        # A compiler that fails removes the file.
        Path(depfile.name).touch()
        dependencies = dependencies_in(Path(depfile.name).read_bytes())
    if not completed.returncode:
        _write_depfile(outputs, path, [name for name in dependencies if not files.is_fixed(name)])
        result = Result({_OBJECT: path.read_bytes()}, completed.stderr.decode(errors="surrogateescape"))
        entries = cache.entries_for(job, dependencies, result)
        # Another rule of the build may have written a header while the compiler ran.
        worker.put(entries if files.last_change < started else {})
        worker.send({"action": "count", "outcome": "precompiled" if header else "compiled"})
    return completed


def _choose_header(worker: Worker, files: Files, compiler: Compiler, source: str) -> HeaderSpec | None:
    candidate = next(iter(Candidate.of(files, compiler, source)), None)
    if candidate and (missing := candidate.missing_header()):
        # The worker makes the header from its own toolchain, and takes only these from here.
        flags = [f"-std={compiler.flags.standard}", *parsing_flags(compiler)]
        wanted = {"flags": flags, "switches": dict(missing.switches), "headers": missing.headers}
        worker.send({"action": "want", **wanted, "has_none": candidate.best_header() is None})
    header = candidate.best_header() if candidate else None
    if header:
        worker.send({"action": "use", "folder": header.folder})
    return header


def _write_depfile(outputs: Sequence[Flag], path: Path, dependencies: Sequence[str]) -> None:
    """Write the rule that was asked for, if any. It leaves out the toolchain's headers, which never change."""
    names = {flag.name for flag in outputs}
    if not names & {"-MD", "-MMD"}:
        return
    targets = [
        _quoted(flag.value) if flag.name == "-MQ" else flag.value
        for flag in outputs
        if flag.name in ("-MT", "-MQ") and flag.value
    ]
    prerequisites = list(map(_quoted, dependencies))
    rules = [f"{' '.join(targets) or _quoted(str(path))}: {' '.join(prerequisites)}"]
    rules += [f"{header}:" for header in prerequisites[1:] if "-MP" in names]
    text = "".join(f"{rule}\n" for rule in rules)
    Path(_last(outputs, "-MF") or path.with_suffix(".d")).write_text(text, "utf-8", "surrogateescape")


def _quoted(path: str) -> str:
    return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")


def _values(flags: Sequence[Flag]) -> list[str]:
    return [flag.value for flag in flags if flag.value]


def _last(flags: Sequence[Flag], name: str) -> str | None:
    return next((flag.value for flag in reversed(flags) if flag.name == name), None)

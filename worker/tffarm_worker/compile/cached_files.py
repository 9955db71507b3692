"""Moving compiled files between the team's object cache and an op's sandbox."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tffarm_worker.compile.compilations import Compilation
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import Shell
from tffarm_worker.toolchain.driver import clang_cuda
from tffarm_worker.toolchain.driver.caches.files import Files
from tffarm_worker.toolchain.driver.caches.inputs import dependencies_in
from tffarm_worker.toolchain.driver.caches.objects import MAX_ENTRY_BYTES, Job, ObjectCache, Result

_Item = TypeVar("_Item")

_NVCCS_OWN_SOURCE = re.compile(r"\.\./[\d-]+\.cu")
_IN_MEMORY_AT_ONCE = 32


@dataclass(frozen=True)
class Part:
    """A file's object, or with `gpu_pass` the code that clang's pass of that index makes of it."""

    compilation: Compilation
    gpu_pass: int | None = None

    @property
    def job(self) -> Job:
        compiler, stem = self.compilation.compiler, self.compilation.stem
        return Job(compiler, self.compilation.source, self.gpu_pass, alias=stem if compiler.uses_nvcc else "")

    @property
    def outputs(self) -> list[str]:
        """What follows the stem in the names of its files. The last lists its dependencies."""
        if self.gpu_pass is None:
            return [".o", ".d"]
        return clang_cuda.device_outputs(self.compilation.compiler, self.gpu_pass)


class CachedFiles:
    """Store nothing once submitted code has run in the sandbox, since that could have changed any file."""

    def __init__(self, context: BuildContext, shell: Shell, files: Files) -> None:
        self._scratch = context.scratch
        self._shell = shell
        self._entries = context.objects.of_team(context.plan)
        self._cache = ObjectCache(self._entries, files)

    def restore(self, parts: Sequence[Part]) -> list[str | None]:
        """Copy the cached parts into the sandbox. Return what the compiler printed for each, or None for a miss."""
        outputs: list[str | None] = []
        files: dict[str, Path] = {}
        for batch in _batches(parts):
            for part, hit in zip(batch, self._cache.find([part.job for part in batch]), strict=True):
                outputs.append(hit[0].output if hit else None)
                files |= self._write(part.compilation.stem, hit[0]) if hit else {}
        self._shell.copy_into(files)
        return outputs

    def store(self, parts: Sequence[tuple[Part, str]]) -> None:
        """Keep parts that have just been compiled, each with what the compiler printed."""
        self._copy_out([part.compilation.stem + suffix for part, _ in parts for suffix in part.outputs])
        for batch in _batches(parts):
            entries: dict[str, bytes] = {}
            for part, output in batch:
                stem, (*made, depfile) = part.compilation.stem, part.outputs
                dependencies = dependencies_in((self._scratch / f"{stem}{depfile}").read_bytes())
                dependencies = [path for path in dependencies if not _NVCCS_OWN_SOURCE.fullmatch(path)]
                # An object's own list is made from those of its passes.
                result = self._read(stem, made if part.gpu_pass is None else part.outputs, output)
                entries |= self._cache.entries_for(part.job, dependencies, result)
            self._entries.put(entries)

    def restore_step(self, key: str, stem: str) -> str | None:
        """Like `restore`, for a step whose key is all that went into it. Any thread may call this."""
        entry = self._entries.get([key]).get(key)
        if entry is None:
            return None
        result = Result.from_bytes(entry)
        self._shell.copy_into(self._write(stem, result))
        return result.output

    def store_step(self, key: str, stem: str, suffixes: Sequence[str], output: str) -> None:
        self._copy_out([stem + suffix for suffix in suffixes])
        entry = self._read(stem, suffixes, output).to_bytes()
        if len(entry) <= MAX_ENTRY_BYTES:
            self._entries.put({key: entry})

    def _copy_out(self, names: Sequence[str]) -> None:
        self._shell.copy_out({name: self._scratch / name for name in names})

    def _read(self, stem: str, suffixes: Sequence[str], output: str) -> Result:
        return Result({suffix: (self._scratch / f"{stem}{suffix}").read_bytes() for suffix in suffixes}, output)

    def _write(self, stem: str, result: Result) -> Mapping[str, Path]:
        for suffix, content in result.files.items():
            (self._scratch / f"{stem}{suffix}").write_bytes(content)
        return {stem + suffix: self._scratch / f"{stem}{suffix}" for suffix in result.files}


def _batches(items: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    return (items[start : start + _IN_MEMORY_AT_ONCE] for start in range(0, len(items), _IN_MEMORY_AT_ONCE))

"""The object cache, whose key is everything that went into an object.

An entry is found in two steps. The command and the source lead to the inputs of the last such compilation. The present
state of those inputs then leads to the object.
"""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, Self

from tffarm.model.flags import words_of
from tffarm_worker.toolchain.driver.caches.files import Files
from tffarm_worker.toolchain.driver.caches.inputs import Inputs, digest
from tffarm_worker.toolchain.driver.caches.packing import pack, unpack
from tffarm_worker.toolchain.driver.compiler import Compiler, nvcc

MAX_ENTRY_BYTES = 64 << 20


class Entries(Protocol):
    """Where entries are kept. A key need only tell apart those of one toolchain and TensorFlow."""

    def get(self, keys: Sequence[str]) -> dict[str, bytes]: ...

    def put(self, entries: Mapping[str, bytes]) -> None: ...


@dataclass(frozen=True)
class Result:
    """What a compiler made and printed."""

    files: Mapping[str, bytes]
    output: str

    def to_bytes(self) -> bytes:
        return zlib.compress(pack(self.output, self.files), 1)

    @classmethod
    def from_bytes(cls, entry: bytes) -> Self:
        output, files = unpack(zlib.decompress(entry))
        return cls(files, output)


@dataclass(frozen=True)
class Job:
    """The compilation of one file, or with `gpu_pass` only clang's pass of that index."""

    compiler: Compiler
    source: str
    gpu_pass: int | None = None
    alias: str = ""
    """The name by which nvcc knows the source, if that is another. It is part of some symbols' names."""

    @property
    def command(self) -> list[object]:
        """All of the command that can alter its result."""
        compiler = self.compiler
        own = {folder: folder.removeprefix(compiler.config.caches.work) for folder in compiler.config.include_dirs}
        flags = [own.get(word, word) for word in compiler.user_flags]
        parts: list[object] = [self.source, self.alias, compiler.language, compiler.host, flags]
        if compiler.language == "cuda":
            parts += [words_of(compiler.flags.nvcc), compiler.is_relocatable, compiler.cuda.compiler]
            if self.gpu_pass is None:
                return [*parts, nvcc(compiler.cuda)]
            has_machine_code = compiler.cuda.device_passes[self.gpu_pass] in compiler.cuda.architectures
            return [*parts, compiler.passes[self.gpu_pass], has_machine_code]
        return parts


class ObjectCache:
    def __init__(self, entries: Entries, files: Files) -> None:
        self._entries = entries
        self._files = files

    def find(self, jobs: Sequence[Job]) -> list[tuple[Result, Inputs] | None]:
        """Return the cached result of each job that has one."""
        keys = list(map(self._key, jobs))
        listed = self._entries.get(list(filter(None, keys)))
        found: dict[int, tuple[str, Inputs]] = {}
        for number, (job, key) in enumerate(zip(jobs, keys, strict=True)):
            if key in listed:
                inputs = Inputs.from_bytes(zlib.decompress(listed[key]))
                if fingerprint := inputs.fingerprint(self._files, job.compiler):
                    found[number] = digest(key, fingerprint), inputs
        entries = self._entries.get([key for key, _ in found.values()])
        hits = {n: (Result.from_bytes(entries[key]), inputs) for n, (key, inputs) in found.items() if key in entries}
        return list(map(hits.get, range(len(jobs))))

    def entries_for(self, job: Job, dependencies: Sequence[str], result: Result) -> dict[str, bytes]:
        """Return the entries that keep a result, or none if not all that went into it is known."""
        key = self._key(job)
        # A GPU's assembler reads no other file.
        inputs = Inputs.of(self._files, job.compiler, dependencies, is_assembled=job.gpu_pass is None)
        fingerprint = inputs and inputs.fingerprint(self._files, job.compiler)
        if not (key and inputs and inputs.read and fingerprint):
            return {}
        entry = result.to_bytes()
        if len(entry) > MAX_ENTRY_BYTES:
            return {}
        return {digest(key, fingerprint): entry, key: zlib.compress(inputs.to_bytes(), 1)}

    def _key(self, job: Job) -> str:
        with suppress(OSError):
            # gcc's debugging information depends on the working folder, whose path it replaces wherever that occurs.
            has_folder = job.compiler.config.gcc and any(flag.name.startswith("-g") for flag in job.compiler.flags.host)
            source = hashlib.sha256(self._files.read(job.source)).hexdigest()
            return digest(job.command, source, has_folder and self._files.resolve("."))
        return ""

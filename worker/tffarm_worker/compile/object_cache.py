"""The object cache, whose key is everything that went into an object. No sandbox sees its folder.

An entry is found in two steps. The command, the source and the list of all the tree's paths lead to the headers that
were read last time. Those headers' present contents then lead to the object.
"""

import hashlib
import json
import os
import posixpath
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Lock

from tffarm.disk.atomic import replace_text, staged
from tffarm.disk.digests import digest_of
from tffarm.disk.lru import trim
from tffarm.model.flags import words_of
from tffarm.model.kinds import KINDS
from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.compilations import Compilation
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import SOURCES, Shell

# The assembler can read files that no dependency list names, by a directive that macros may spell in any way.
_ASSEMBLY = re.compile(rb"(?i)(?<![a-z])asm(?![a-z])|incbin")
_TRIMS_PER_FILL = 20

_trimming = Lock()
_bytes_since_trim: dict[Path, int] = {}


@dataclass(frozen=True)
class CachedObject:
    path: Path
    output: str
    """The compiler's warnings."""


class ObjectCache:
    """The worker's object cache, as one build uses it."""

    def __init__(self, context: BuildContext, tree: SourceTree, shell: Shell) -> None:
        self._context = context
        self._tree = tree
        self._shell = shell
        self._folder = context.settings.data_dir / "objects"
        self._digest_of = cache(tree.digest_of)
        plan = context.plan
        # With every path in the key, a new header that shadows an old one is a miss, and so is `__has_include`.
        tools = plan.model_dump(mode="json", include={"target", "tensorflow", "cuda", "toolchain"})
        self._base = _digest(KINDS["op"].revision, tools, tree.outline())

    def find(self, compilation: Compilation) -> CachedObject | None:
        """Return a copy of the compilation's object in the scratch folder, if the cache has it."""
        key = self._key(compilation)
        copy = self._context.scratch / compilation.object
        try:
            listing = self._folder / f"{key}.json"
            entry = self._folder / self._entry(key, json.loads(listing.read_bytes()))
            shutil.copyfile(entry / "object", copy)
            output = (entry / "output").read_text("utf-8")
            os.utime(entry)
            os.utime(listing)
        except (OSError, ValueError):
            return None
        # A crash of the machine can leave a file that was never written out.
        digest, _, output = output.partition("\n")
        return CachedObject(copy, output) if digest == digest_of(copy) else None

    def store(self, outputs: Mapping[str, str], compilations: Sequence[Compilation]) -> None:
        """Keep these compilations' objects. `outputs` is what each compiler printed, by stem.

        Call this before any submitted code has run, since that could change the objects.
        """
        scratch, limit = self._context.scratch, self._context.settings.max_object_cache_size
        self._shell.copy_out({name: scratch / name for c in compilations for name in (c.object, c.depfile)})
        size = 0
        for compilation in compilations:
            headers = self._headers((scratch / compilation.depfile).read_text("utf-8", "replace"))
            if headers is None or self._has_assembly(compilation, headers):
                continue
            key, compiled = self._key(compilation), scratch / compilation.object
            entry = self._folder / self._entry(key, headers)
            self._folder.mkdir(parents=True, exist_ok=True)
            with staged(self._folder) as partial:
                partial.path.mkdir()
                size += Path(shutil.copyfile(compiled, partial.path / "object")).stat().st_size
                (partial.path / "output").write_text(f"{digest_of(compiled)}\n{outputs[compilation.stem]}", "utf-8")
                shutil.rmtree(entry, ignore_errors=True)
                # This fails if another build has just stored the same.
                with suppress(OSError):
                    partial.commit(entry)
            replace_text(self._folder / f"{key}.json", json.dumps(headers))
        with _trimming:
            written = _bytes_since_trim.get(self._folder, limit) + size
            _bytes_since_trim[self._folder] = written if written < limit / _TRIMS_PER_FILL else 0
            if not _bytes_since_trim[self._folder]:
                trim(self._folder.glob("[!.]*"), limit - limit // _TRIMS_PER_FILL)

    def _has_assembly(self, compilation: Compilation, files: Sequence[str]) -> bool:
        defines = " ".join(str(flag) for flag in compilation.compiler.flags.host if flag.name == "-D").encode()
        return bool(_ASSEMBLY.search(defines)) or any(_ASSEMBLY.search(self._tree.read(path)) for path in files)

    def _key(self, compilation: Compilation) -> str:
        compiler = compilation.compiler
        nvcc_flags = words_of(compiler.flags.nvcc)
        command = [compiler.language, compiler.host, compiler.user_flags, nvcc_flags, compiler.is_relocatable]
        return _digest(self._base, command, compilation.source, self._digest_of(compilation.source))

    def _entry(self, key: str, headers: Sequence[str]) -> str:
        return _digest(key, [(path, self._digest_of(path)) for path in headers])

    def _headers(self, depfile: str) -> list[str] | None:
        """Return the files of the tree that were read, or None if the list cannot be trusted to be whole."""
        tools = f"{self._context.tools.path(self._context.tools.folder.root)}/"
        sources = f"{self._shell.work / SOURCES}/"
        # gcc may name a header of an image's toolkit by the end of its links.
        fixed = (tools, "/usr/") if self._context.sandboxes.default_spec.image else tools
        headers = set()
        for word in re.findall(r"(?:\\[ #]|\S)+", re.sub(r"(?m)^\S+ ?:|\\\n", " ", depfile)):
            path = re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)
            is_fixed = posixpath.normpath(path).startswith(fixed)
            if is_fixed or re.fullmatch(r"\.\./[\d-]+\.cu", path):
                continue
            path = path.removeprefix(sources)
            resolved = self._tree.resolve_inside(path)
            if resolved is None or not self._tree.has_file(resolved):
                return None
            headers.add(resolved)
        return sorted(headers) or None


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

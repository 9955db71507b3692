"""Choosing a precompiled header for a file.

A file gets one only for the start of its preamble, where both read the same headers and none of the user's code.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tffarm_worker.toolchain.driver import safe_flags
from tffarm_worker.toolchain.driver.caches.files import Files, found_in
from tffarm_worker.toolchain.driver.caches.inputs import digest
from tffarm_worker.toolchain.driver.caches.preamble import Inclusion, Preamble, SearchPath
from tffarm_worker.toolchain.driver.caches.vocabulary import VOCABULARY_FILE, Vocabulary
from tffarm_worker.toolchain.driver.compiler import Compiler
from tffarm_worker.toolchain.driver.config import GOOGLE_CUDA, NDEBUG

HEADER_FILE = "header.pch"
BLAMES_HEADER = re.compile(r"\.pch\b|PCH|precompiled|AST file|after instantiation|PLEASE submit")
"""Matches the errors after which a file is worth compiling again without its precompiled header."""

GPU_HELPER = "tensorflow/core/util/gpu_kernel_helper.h"
KERNEL = "tensorflow/core/framework/op_kernel.h"
SHAPES = "tensorflow/core/framework/shape_inference.h"
COMMON_SHAPES = "tensorflow/core/framework/common_shape_fns.h"
OP = "tensorflow/core/framework/op.h"

# Most ops start with one of these lists of headers. The largest come first.
_USUAL = (
    *((KERNEL, GPU_HELPER), (KERNEL, COMMON_SHAPES), (KERNEL, SHAPES), (KERNEL,)),
    *((OP, COMMON_SHAPES), (OP, SHAPES), (OP,)),
)
# The driver starts from -O2, and a header cannot tell these from that.
_LIKE_O2 = ("-O", "-O1", "-O2", "-O3")
# Only code for ThreadSanitizer asks for this, which the farm refuses. It lies among the other sanitizers' headers.
_NEVER_PROBED = ["sanitizer/tsan_interface.h"]
_MAX_REMEMBERED = 32

_vocabularies: dict[str, Vocabulary | None] = {}


@dataclass(frozen=True, kw_only=True)
class HeaderSpec:
    """Everything that a precompiled header depends on."""

    command: tuple[str, ...]
    """The compiler and its flags for one pass over a file. CUDA has a pass for each GPU, and one for the host."""
    switches: tuple[tuple[str, str], ...]
    headers: tuple[str, ...]
    prefix: str

    @classmethod
    def of(cls, compiler: Compiler, pass_index: int, switches: Mapping[str, str], headers: Sequence[str]) -> Self:
        # A file that gets a header has NDEBUG up to there, so the wrappers only pass each #include on.
        plain = replace(compiler, config=replace(compiler.config, ndebug_dir=None))
        return cls(
            command=(*plain.host, *parsing_flags(compiler), *compiler.config.path_flags, *compiler.passes[pass_index]),
            switches=tuple(sorted(switches.items())),
            headers=tuple(headers),
            prefix=compiler.config.caches.header_prefix,
        )

    @property
    def folder(self) -> str:
        return self.prefix + digest(self.command, self.switches, self.headers)[:24]

    @property
    def flags(self) -> list[str]:
        """The flags that use it."""
        return ["-Xclang", "-include-pch", "-Xclang", f"{self.folder}/{HEADER_FILE}"]

    @property
    def text(self) -> str:
        """The source to precompile. It undefines the switches again, so that a file can test and define them."""
        return "".join(
            [
                *(f"#define {name} {value}\n" for name, value in self.switches),
                *(f"#include <{header}>\n" for header in self.headers),
                *(f"#undef {name}\n" for name, _ in self.switches),
            ]
        )


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One pass over a file that could use a precompiled header."""

    files: Files
    folders: SearchPath
    inclusions: Sequence[Inclusion]
    exact: HeaderSpec
    """Its own list of headers, in its own order."""

    @classmethod
    def of(cls, files: Files, compiler: Compiler, source: str) -> list[Self]:
        """Read a file's preamble. Return a candidate for each of its passes, or none if it can use no header."""
        folders = _search_path(files, compiler)
        inclusions = _scan(files, compiler, folders, source) if folders else []
        while inclusions and not inclusions[-1].is_tensorflows:
            inclusions.pop()
        if not (folders and inclusions):
            return []
        headers = list(dict.fromkeys(inclusion.header for inclusion in inclusions))
        specs = (HeaderSpec.of(compiler, n, inclusions[-1].switches, headers) for n in range(len(compiler.passes)))
        return [cls(files=files, folders=folders, inclusions=inclusions, exact=spec) for spec in specs]

    def best_header(self) -> HeaderSpec | None:
        """Return the largest existing header that the file can use."""
        for spec in (self.exact, *self._usual):
            vocabulary = self._vocabulary(spec)
            if vocabulary and self._can_use(spec, vocabulary):
                return spec
        return None

    def missing_header(self) -> HeaderSpec | None:
        """Return the header that the file would gain by: the largest usual one, or its own if none is usable."""
        usual = self._usual
        if usual and not self._was_made(usual[0]):
            return usual[0]
        if self._was_made(self.exact) or self.best_header():
            return None
        # A file that sets a macro of TensorFlow's headers could not use its own header either.
        vocabulary = self._vocabulary(usual[0]) if usual else None
        return None if vocabulary and vocabulary.mentions_any(self.inclusions[-1].macros_set) else self.exact

    @property
    def _usual(self) -> list[HeaderSpec]:
        return [replace(self.exact, headers=usual) for usual in _USUAL if set(usual) <= set(self.exact.headers)]

    def _was_made(self, spec: HeaderSpec) -> bool:
        return self.files.is_file(f"{spec.folder}/{VOCABULARY_FILE}")

    def _vocabulary(self, spec: HeaderSpec) -> Vocabulary | None:
        path = f"{spec.folder}/{VOCABULARY_FILE}"
        if not self.files.is_file(path):
            return None
        if path not in _vocabularies:
            if len(_vocabularies) >= _MAX_REMEMBERED:
                _vocabularies.clear()
            try:
                text = self.files.read(path)
            except OSError:
                return None
            _vocabularies[path] = Vocabulary.from_json(text) if text else None
        return _vocabularies.get(path)

    def _can_use(self, spec: HeaderSpec, vocabulary: Vocabulary) -> bool:
        """Return whether the file, up to the last of the precompiled headers, reads just the files that they read."""
        headers = [inclusion.header for inclusion in self.inclusions]
        end = max(map(headers.index, spec.headers))
        last, folders = self.inclusions[end], self.folders

        def has_any(own: Sequence[str], names: Sequence[str]) -> bool:
            return any(map(self.files.is_file, found_in(self.files, own, names)))

        return (
            set(headers[:end]).issubset(vocabulary.held)
            and not vocabulary.mentions_any(last.macros_set)
            and not vocabulary.defines_any(last.macros_missed)
            and last.names_at_top.isdisjoint(vocabulary.top_names)
            and not has_any(folders.last, list(set(vocabulary.probed).difference(vocabulary.included, _NEVER_PROBED)))
            and not has_any([*folders.quoted, *folders.first, *folders.system], vocabulary.included + vocabulary.probed)
        )


def parsing_flags(compiler: Compiler) -> list[str]:
    """Return those of a file's flags that its precompiled header must have too, in one spelling."""
    words = [word for word in map(str, compiler.flags.host) if safe_flags.PARSING.fullmatch(word)]
    level = next((word for word in reversed(words) if word.startswith("-O")), "-O2")
    return [word for word in words if not word.startswith("-O") or (word == level and level not in _LIKE_O2)]


def _search_path(files: Files, compiler: Compiler) -> SearchPath | None:
    """Return where a file's headers are looked for, or None if its compiler or flags rule a precompiled one out."""
    flags, config = compiler.flags, compiler.config

    def given(name: str) -> list[str]:
        return [flag.value or "" for flag in flags.host if flag.name == name]

    if not (compiler.is_cxx and flags.uses_tensorflow) or compiler.uses_nvcc or config.gcc:
        return None
    if given("-include") or given("-fsanitize") or not safe_flags.are_safe(flags, may_read_anywhere=True):
        return None
    tensorflow = [*config.tensorflow_include_dirs, *config.fallback_include_dirs]
    system = [*given("-isystem"), *config.include_dirs]
    # A folder that is given in two ways is searched only in the later place.
    later = {files.resolve(folder) for folder in (*tensorflow, *system, *config.last_include_dirs)}
    first = [folder for folder in given("-I") if files.resolve(folder) not in later]
    return SearchPath(
        quoted=given("-iquote"), first=first, tensorflow=tensorflow, system=system, last=config.last_include_dirs
    )


def _scan(files: Files, compiler: Compiler, folders: SearchPath, source: str) -> list[Inclusion]:
    macros = {
        "__cplusplus": "any",
        NDEBUG: "1",
        GOOGLE_CUDA: "1" if compiler.config.cuda else None,
        "__CUDACC__": "" if compiler.language == "cuda" else None,
    }
    preamble = Preamble(files, folders, macros)
    for flag in compiler.flags.host:
        name, equals, body = (flag.value or "").partition("=")
        if flag.name == "-D":
            preamble.define(name.partition("(")[0], body if equals else "1")
        elif flag.name == "-U":
            preamble.define(name.partition("(")[0], None)
    return preamble.scan(source)

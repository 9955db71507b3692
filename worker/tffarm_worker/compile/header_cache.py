"""Precompiled headers. The farm makes each from its own headers alone, in a sandbox that holds no submitted file.

A file gets one only for the start of its preamble, where both read the same headers and none of the user's code.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Self

from tffarm.disk.lru import trim
from tffarm.disk.tools import SECONDS_SAFE_FROM_EVICTION, Tools
from tffarm.model.kinds import KINDS
from tffarm.sources.file_names import Language
from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.compilations import Compilation
from tffarm_worker.compile.preamble import Inclusion, Preamble
from tffarm_worker.compile.vocabulary import Vocabulary, learn_vocabulary, read_vocabulary
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver import safe_flags
from tffarm_worker.toolchain.driver.compiler import Compiler
from tffarm_worker.toolchain.driver.config import GOOGLE_CUDA, NDEBUG, DriverConfig
from tffarm_worker.toolchain.driver.policy import compile_flags

_GPU_HELPER = "tensorflow/core/util/gpu_kernel_helper.h"
_KERNEL = "tensorflow/core/framework/op_kernel.h"
_SHAPES = "tensorflow/core/framework/shape_inference.h"
_COMMON_SHAPES = "tensorflow/core/framework/common_shape_fns.h"
_OP = "tensorflow/core/framework/op.h"

# Most ops start with one of these lists of headers. The largest come first.
_USUAL = (
    *((_KERNEL, _GPU_HELPER), (_KERNEL, _COMMON_SHAPES), (_KERNEL, _SHAPES), (_KERNEL,)),
    *((_OP, _COMMON_SHAPES), (_OP, _SHAPES), (_OP,)),
)
# A header takes about as long to make as one and a half files take without it.
_MIN_FILES_TO_WAIT = 4


@dataclass(frozen=True, kw_only=True)
class HeaderSpec:
    """Everything that a precompiled header depends on."""

    compiler: tuple[str, ...]
    passes: tuple[tuple[str, ...], ...]
    """The flags of each pass over the file. CUDA has one for each GPU, and one for the host."""
    switches: tuple[tuple[str, str], ...]
    headers: tuple[str, ...]

    @classmethod
    def of(cls, compiler: Compiler, switches: Mapping[str, str], headers: Sequence[str]) -> Self:
        generation = filter(safe_flags.GENERATION.fullmatch, map(str, compiler.flags.host))
        return cls(
            compiler=(*compiler.host, *generation, *compiler.config.path_flags),
            passes=tuple(map(tuple, compiler.passes)),
            switches=tuple(sorted(switches.items())),
            headers=tuple(headers),
        )

    @property
    def name(self) -> str:
        """The name of its entry in the tools folder."""
        parts = [KINDS["op"].revision, self.compiler, self.passes, self.switches, self.headers]
        return f"headers/{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]}"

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
class _Candidate:
    """One file that could use a precompiled header."""

    stem: str
    inclusions: Sequence[Inclusion]
    usual: Sequence[HeaderSpec]
    """The lists of `_USUAL` whose headers it includes."""
    exact: HeaderSpec
    """Its own list of headers, in its own order."""
    folders: Sequence[str]
    last_folders: Sequence[str]
    packages: Sequence[Path]


def usual_headers(config: DriverConfig) -> list[HeaderSpec]:
    """Return the precompiled headers that ops most often use. Others are made once a build has needed them."""

    def compiler(language: Language) -> Compiler:
        return Compiler(config=config, language=language, flags=compile_flags([], language, config))

    threads, gpu = {"EIGEN_USE_THREADS": ""}, {"EIGEN_USE_GPU": ""}
    settings = [{}, threads, gpu, gpu | threads] if config.cuda else [{}, threads]
    specs = [HeaderSpec.of(compiler("c++"), switches, [_KERNEL]) for switches in settings]
    pairs = [(first, shapes) for first in (_KERNEL, _OP) for shapes in (_SHAPES, _COMMON_SHAPES)]
    specs += [HeaderSpec.of(compiler("c++"), {}, headers) for headers in pairs]
    if config.cuda and config.cuda.compiler == "clang":
        specs.append(HeaderSpec.of(compiler("cuda"), gpu, [_KERNEL, _GPU_HELPER]))
    return specs


def choose_headers(context: BuildContext, tree: SourceTree, compilations: Sequence[Compilation]) -> dict[str, Path]:
    """Return the folder of a precompiled header for each compilation that can use one, by the compilation's stem."""
    tools = context.tools.folder
    scanned = (_scan(context.tools, tree, compilation) for compilation in compilations)
    candidates = [candidate for candidate in scanned if candidate]
    wanted_by = defaultdict(list)
    for candidate in candidates:
        if spec := _header_to_make(tools, tree, candidate):
            wanted_by[spec].append(candidate)
    for spec, files in wanted_by.items():
        marker = _wanted_marker(tools.path(spec.name))
        waiting = [candidate for candidate in files if not _best_header(tools, tree, candidate)]
        # The first build never waits for what only later ones gain by. A second build that wants it does.
        if len(waiting) >= _MIN_FILES_TO_WAIT or (waiting and marker.exists()):
            make_header(context, spec)
        else:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            context.later(partial(make_header, spec=spec))
    chosen = {candidate.stem: _best_header(tools, tree, candidate) for candidate in candidates}
    return {stem: folder for stem, folder in chosen.items() if folder}


def header_flags(tools: BuildTools, folder: Path | None, pass_index: int) -> list[str]:
    """Return the flags with which one of clang's passes uses the precompiled header in `folder`, if there is one."""
    if folder is None:
        return []
    return ["-Xclang", "-include-pch", "-Xclang", str(tools.path(folder) / f"{pass_index}.pch")]


def make_header(context: BuildContext, spec: HeaderSpec) -> None:
    """Precompile a header into the tools folder, unless it is there. A failure to do so fails no build."""

    def make(folder: Path) -> None:
        context.journal.progress(f"Precompiling {', '.join(Path(header).name for header in spec.headers)}")
        commands = [[*spec.compiler, *flags, "-w"] for flags in spec.passes]
        with context.sandboxes.shell() as shell, ThreadPoolExecutor(context.settings.build_cpus) as pool:

            def precompile(pass_index: int) -> bool:
                emit = ["-S", "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates"]
                # Clang records the path of the text, and reads it again on use. Standard input has no path.
                argv = [*commands[pass_index], *emit, "-", "-o", f"{pass_index}.pch"]
                return shell.run(argv, stdin=[spec.text.encode()]).succeeded

            passes = range(len(commands))
            # The folder stays empty if these headers do not compile alone, so that nobody tries again.
            if all(list(pool.map(precompile, passes))):
                shell.copy_out({f"{pass_index}.pch": folder / f"{pass_index}.pch" for pass_index in passes})
                vocabulary = learn_vocabulary(shell, commands, spec.text, context.release().include_dir)
                replace(vocabulary, defined=vocabulary.defined - dict(spec.switches).keys()).write(folder)

    with suppress(BuildFailedError):
        folder = context.tools.folder.ensure(spec.name, make, context.journal.progress)
        _wanted_marker(folder).unlink(missing_ok=True)
        limit = context.settings.max_header_cache_size
        trim(folder.parent.glob("[!.]*"), limit, grace_seconds=SECONDS_SAFE_FROM_EVICTION)
    context.journal.check()


def _wanted_marker(folder: Path) -> Path:
    """Return the file that says that a build has wanted the header of this folder."""
    return folder.with_name(f".{folder.name}.wanted")


def _on_this_machine(tools: BuildTools, folders: Sequence[str]) -> list[Path]:
    root = tools.folder.root
    return [root / PurePosixPath(folder).relative_to(tools.path(root)) for folder in folders]


def _scan(tools: BuildTools, tree: SourceTree, compilation: Compilation) -> _Candidate | None:
    """Read a file's preamble. Return None if the file can use no precompiled header."""
    compiler = compilation.compiler
    flags, config = compiler.flags, compiler.config
    if not compiler.is_cxx or compiler.uses_nvcc or config.gcc or not safe_flags.are_safe(flags):
        return None
    if config.ndebug_dir or any(flag.name in ("-isystem", "-iquote") for flag in flags.host):
        return None
    folders = [flag.value or "" for flag in flags.host if flag.name == "-I"]
    packages = _on_this_machine(tools, config.include_dirs)
    tensorflow = _on_this_machine(tools, [*config.tensorflow_include_dirs, *config.fallback_include_dirs])
    macros = {
        "__cplusplus": "any",
        NDEBUG: "1",
        GOOGLE_CUDA: "1" if config.cuda else None,
        "__CUDACC__": "" if compiler.language == "cuda" else None,
    }
    preamble = Preamble(tree, folders=folders, tensorflow=tensorflow, packages=packages, macros=macros)
    for flag in flags.host:
        name, equals, body = (flag.value or "").partition("=")
        if flag.name == "-D":
            preamble.define(name.partition("(")[0], body if equals else "1")
        elif flag.name == "-U":
            preamble.define(name.partition("(")[0], None)
    inclusions = preamble.scan(compilation.source)
    while inclusions and not inclusions[-1].is_tensorflows:
        inclusions.pop()
    if not inclusions:
        return None
    headers = list(dict.fromkeys(inclusion.header for inclusion in inclusions))
    exact = HeaderSpec.of(compiler, inclusions[-1].switches, headers)
    return _Candidate(
        stem=compilation.stem,
        inclusions=inclusions,
        usual=[replace(exact, headers=usual) for usual in _USUAL if set(usual) <= set(headers)],
        exact=exact,
        folders=folders,
        last_folders=compiler.last_include_dirs,
        packages=packages,
    )


def _header_to_make(tools: Tools, tree: SourceTree, file: _Candidate) -> HeaderSpec | None:
    """Return the missing header that a file would gain by: the largest usual one, or its own if none is usable."""
    if file.usual and not tools.path(file.usual[0].name).exists():
        return file.usual[0]
    if tools.path(file.exact.name).exists() or _best_header(tools, tree, file):
        return None
    # A file that sets a macro of TensorFlow's headers could not use its own header either.
    usual = read_vocabulary(tools.path(file.usual[0].name)) if file.usual else None
    sets_their_macro = usual and not usual.mentioned.isdisjoint(file.inclusions[-1].macros_set)
    return None if sets_their_macro else file.exact


def _best_header(tools: Tools, tree: SourceTree, file: _Candidate) -> Path | None:
    """Return the folder of the largest existing header that the file can use."""
    for spec in (file.exact, *file.usual):
        vocabulary = read_vocabulary(tools.path(spec.name))
        if vocabulary and _is_usable(tree, file, spec, vocabulary):
            return tools.find(spec.name)
    return None


def _is_usable(tree: SourceTree, file: _Candidate, spec: HeaderSpec, vocabulary: Vocabulary) -> bool:
    """Return whether the file, up to the last of the precompiled headers, reads just the files that they read."""
    headers = [inclusion.header for inclusion in file.inclusions]
    end = max(map(headers.index, spec.headers))
    last = file.inclusions[end]

    def has_any(folder: str, names: frozenset[str]) -> bool:
        tops = set(tree.names_in(folder)) if tree.resolve_inside(folder) is not None else set()
        paths = (f"{folder}/{name}" for name in names if name.partition("/")[0] in tops)
        return any(map(tree.has_file_inside, paths))

    looked_for = vocabulary.included | vocabulary.probed
    return (
        vocabulary.held.issuperset(headers[:end])
        and vocabulary.mentioned.isdisjoint(last.macros_set)
        and vocabulary.defined.isdisjoint(last.macros_missed)
        and vocabulary.top_names.isdisjoint(last.names_at_top)
        and not any(has_any(folder, vocabulary.probed - vocabulary.included) for folder in file.last_folders)
        and not any(has_any(folder, looked_for) for folder in file.folders)
        and not any((folder / name).is_file() for folder in file.packages for name in looked_for)
    )

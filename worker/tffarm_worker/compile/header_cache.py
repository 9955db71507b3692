"""Precompiled headers. The farm makes each from its own headers alone, in a sandbox that holds no submitted file.

A file gets one only for the start of its preamble, where both read the same headers and none of the user's code.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tffarm.disk.lru import trim
from tffarm.disk.tools import SECONDS_SAFE_FROM_EVICTION
from tffarm.model.kinds import KINDS
from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.preamble import Inclusion, Preamble
from tffarm_worker.compile.vocabulary import Vocabulary, learn_vocabulary, read_vocabulary
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.toolchain import safe_flags
from tffarm_worker.toolchain.compilation import Compilation

GPU_HELPER = "tensorflow/core/util/gpu_kernel_helper.h"
KERNEL = "tensorflow/core/framework/op_kernel.h"
SHAPES = "tensorflow/core/framework/shape_inference.h"
COMMON_SHAPES = "tensorflow/core/framework/common_shape_fns.h"
OP = "tensorflow/core/framework/op.h"

# What most ops start with, the largest first.
_USUAL = (
    *((KERNEL, GPU_HELPER), (KERNEL, COMMON_SHAPES), (KERNEL, SHAPES), (KERNEL,)),
    *((OP, COMMON_SHAPES), (OP, SHAPES), (OP,)),
)
# A header takes about as long to make as one and a half files take without it.
_FILES_THAT_PAY_AT_ONCE = 4
_WANTED = "wanted"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that a precompiled header depends on."""

    compiler: tuple[str, ...]
    passes: tuple[tuple[str, ...], ...]
    """The flags of each pass over the file. CUDA has one for each GPU, and one for the host."""
    switches: tuple[tuple[str, str], ...]
    headers: tuple[str, ...]

    @property
    def name(self) -> str:
        parts = [KINDS["op"].revision, self.compiler, self.passes, self.switches, self.headers]
        return f"headers/{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]}"

    @property
    def text(self) -> str:
        """The switches are undefined again at the end, for the file to test and define as it would have."""
        return "".join(
            [
                *(f"#define {name} {value}\n" for name, value in self.switches),
                *(f"#include <{header}>\n" for header in self.headers),
                *(f"#undef {name}\n" for name, _ in self.switches),
            ]
        )


@dataclass(frozen=True, kw_only=True)
class _Need:
    """One file that could use a precompiled header."""

    stem: str
    inclusions: Sequence[Inclusion]
    usual: Sequence[Recipe]
    """Those of `_USUAL` whose headers it includes."""
    exact: Recipe
    """Its own list of headers, in its own order."""
    folders: Sequence[str]
    packages: Sequence[Path]


def choose_headers(context: BuildContext, tree: SourceTree, compilations: Sequence[Compilation]) -> dict[str, Path]:
    """The folder of a precompiled header for each compilation that can use one, by its stem."""
    needs = [need for compilation in compilations if (need := _need(context, tree, compilation))]
    wanted = [(need, recipe) for need in needs if (recipe := _missing(context, tree, need))]
    for recipe in dict.fromkeys(recipe for _, recipe in wanted):
        folder = context.tools.folder.path(recipe.name)
        marker = folder.with_name(f".{folder.name}.{_WANTED}")
        waiting = [need for need, other in wanted if other == recipe and not _best_fit(context, tree, need)]
        # The first build never waits for what only later ones gain by. One that comes again does.
        if len(waiting) >= _FILES_THAT_PAY_AT_ONCE or (waiting and marker.exists()):
            make_header(context, recipe)
        else:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            context.later(partial(make_header, recipe=recipe))
    return {need.stem: found for need in needs if (found := _best_fit(context, tree, need))}


def header_flags(context: BuildContext, folder: Path | None, pass_index: int) -> list[str]:
    return (
        ["-Xclang", "-include-pch", "-Xclang", str(context.tools.path(folder) / f"{pass_index}.pch")] if folder else []
    )


def recipe_for(compilation: Compilation, switches: Mapping[str, str], headers: Sequence[str]) -> Recipe:
    generation = filter(safe_flags.GENERATION.fullmatch, map(str, compilation.flags.host))
    return Recipe(
        compiler=(*compilation.clang, *generation, *compilation.toolchain.path_flags),
        passes=tuple(map(tuple, compilation.passes)),
        switches=tuple(sorted(switches.items())),
        headers=tuple(headers),
    )


def make_header(context: BuildContext, recipe: Recipe) -> None:
    def make(folder: Path) -> None:
        context.journal.progress(f"Precompiling {', '.join(Path(header).name for header in recipe.headers)}")
        commands = [[*recipe.compiler, *flags, "-w"] for flags in recipe.passes]
        with context.sandboxes.shell() as shell, ThreadPoolExecutor(context.settings.build_cpus) as pool:

            def precompile(pass_index: int) -> bool:
                emit = ["-S", "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates"]
                # Clang records the path of the text, and reads it again on use. Standard input has no path.
                argv = [*commands[pass_index], *emit, "-", "-o", f"{pass_index}.pch"]
                return shell.run(argv, stdin=[recipe.text.encode()]).succeeded

            passes = range(len(commands))
            # The folder stays empty if these headers do not compile alone, so that nobody tries again.
            if all(list(pool.map(precompile, passes))):
                shell.copy_out({f"{pass_index}.pch": folder / f"{pass_index}.pch" for pass_index in passes})
                vocabulary = learn_vocabulary(shell, commands, recipe.text, context.release().include_dir)
                replace(vocabulary, defined=vocabulary.defined - dict(recipe.switches).keys()).write(folder)

    with suppress(BuildFailedError):
        folder = context.tools.folder.ensure(recipe.name, make, context.journal.progress)
        folder.with_name(f".{folder.name}.{_WANTED}").unlink(missing_ok=True)
        limit = context.settings.max_header_cache_size
        trim(folder.parent.glob("[!.]*"), limit, grace_seconds=SECONDS_SAFE_FROM_EVICTION)
    context.journal.check()


def _need(context: BuildContext, tree: SourceTree, compilation: Compilation) -> _Need | None:
    flags, toolchain = compilation.flags, compilation.toolchain
    if not compilation.is_cxx or compilation.uses_nvcc or not safe_flags.are_safe(flags):
        return None
    if compilation.ndebug_flags or any(flag.name in ("-isystem", "-iquote") for flag in flags.host):
        return None
    folders = [flag.value or "" for flag in flags.host if flag.name == "-I"]
    tools = context.tools.path(context.tools.folder.root)
    packages = [context.tools.folder.root / folder.relative_to(tools) for folder in compilation.dependency_dirs]
    macros: dict[str, str | None] = {"__cplusplus": "any", "NDEBUG": "1"}
    macros["GOOGLE_CUDA"] = "1" if toolchain.cuda else None
    macros["__CUDACC__"] = "" if compilation.language == "cuda" else None
    preamble = Preamble(
        tree, folders=folders, tensorflow=toolchain.release.include_dir, packages=packages, macros=macros
    )
    for flag in flags.host:
        if flag.name in ("-D", "-U"):
            name, equals, body = (flag.value or "").partition("=")
            preamble.define(name.partition("(")[0], None if flag.name == "-U" else body if equals else "1")
    inclusions = preamble.scan(compilation.source)
    while inclusions and not inclusions[-1].is_tensorflows:
        inclusions.pop()
    if not inclusions:
        return None
    headers = list(dict.fromkeys(inclusion.header for inclusion in inclusions))
    exact = recipe_for(compilation, inclusions[-1].switches, headers)
    return _Need(
        stem=compilation.stem,
        inclusions=inclusions,
        usual=[replace(exact, headers=usual) for usual in _USUAL if set(usual) <= set(headers)],
        exact=exact,
        folders=folders,
        packages=packages,
    )


def _missing(context: BuildContext, tree: SourceTree, need: _Need) -> Recipe | None:
    """The header to make for a file: the largest usual one, and its own if no usual one fits."""
    if need.usual and not context.tools.folder.path(need.usual[0].name).exists():
        return need.usual[0]
    if context.tools.folder.path(need.exact.name).exists() or _best_fit(context, tree, need):
        return None
    usual = read_vocabulary(context.tools.folder.path(need.usual[0].name)) if need.usual else None
    is_hopeless = usual and not usual.mentioned.isdisjoint(need.inclusions[-1].macros_set)
    return None if is_hopeless else need.exact


def _best_fit(context: BuildContext, tree: SourceTree, need: _Need) -> Path | None:
    for recipe in (need.exact, *need.usual):
        vocabulary = read_vocabulary(context.tools.folder.path(recipe.name))
        if vocabulary and _fits(tree, need, recipe, vocabulary):
            return context.tools.folder.find(recipe.name)
    return None


def _fits(tree: SourceTree, need: _Need, recipe: Recipe, vocabulary: Vocabulary) -> bool:
    """Whether the file, up to the last of the recipe's headers, reads just the files that the recipe read."""
    headers = [inclusion.header for inclusion in need.inclusions]
    end = max(map(headers.index, recipe.headers))
    last = need.inclusions[end]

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
        and not has_any(".", vocabulary.probed - vocabulary.included)
        and not any(has_any(folder, looked_for) for folder in need.folders)
        and not any((folder / name).is_file() for folder in need.packages for name in looked_for)
    )

"""Precompiled headers. The farm makes each from TensorFlow's headers alone, in a box that holds no submitted file."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import combinations
from pathlib import Path

from tffarm.plan import RECIPE_REVISION
from tffarm.sources.tree import SourceTree
from tffarm.tools import SECONDS_SAFE_FROM_EVICTION
from tffarm.trimming import trim
from tffarm_worker.caches import safe_flags
from tffarm_worker.caches.preamble import SWITCHES, Inclusion, Preamble, without_comments
from tffarm_worker.failures import BuildFailedError
from tffarm_worker.shell import Shell
from tffarm_worker.toolchains.compilation import Compilation
from tffarm_worker.workshop import Workshop

GPU_HELPER = "tensorflow/core/util/gpu_kernel_helper.h"
KERNEL = "tensorflow/core/framework/op_kernel.h"
SHAPES = "tensorflow/core/framework/shape_inference.h"
OP = "tensorflow/core/framework/op.h"
TENSOR = "tensorflow/core/framework/tensor.h"
TENSOR_TYPES = "tensorflow/core/framework/tensor_types.h"

# The headers worth precompiling, slowest first, each with those of the others that it includes.
_LARGE = {
    GPU_HELPER: (),
    KERNEL: (OP, TENSOR, TENSOR_TYPES),
    SHAPES: (),
    OP: (),
    TENSOR: (TENSOR_TYPES,),
    TENSOR_TYPES: (),
}
_ALSO_INCLUDES = {"tensorflow/core/framework/common_shape_fns.h": SHAPES}
# A header takes about as long to make as one and a half files take without it.
_FILES_THAT_PAY_AT_ONCE = 4
_WANTED = "wanted"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that a precompiled header depends on."""

    compiler: tuple[str, ...]
    sides: tuple[tuple[str, ...], ...]
    """The flags of each pass over the file. CUDA has one for each GPU, and one for the host."""
    switches: tuple[tuple[str, str], ...]
    headers: tuple[str, ...]

    @property
    def name(self) -> str:
        parts = [RECIPE_REVISION, self.compiler, self.sides, self.switches, self.headers]
        return f"headers/{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]}"

    @property
    def text(self) -> str:
        defines = "".join(f"#define {name} {value}\n" for name, value in self.switches)
        return defines + "".join(f'#include "{header}"\n' for header in self.headers)


@dataclass(frozen=True, kw_only=True)
class _Vocabulary:
    names: frozenset[str]
    macros: frozenset[str]
    files: frozenset[str]
    """As an #include spells them."""


@dataclass(frozen=True, kw_only=True)
class _Need:
    compilation: Compilation
    best: Recipe
    inclusions: Mapping[str, Inclusion]
    macros: frozenset[str]
    visible: frozenset[str]
    """The tree's files, as an #include finds them in the file's include folders."""


def choose_headers(shop: Workshop, tree: SourceTree, compilations: Sequence[Compilation]) -> dict[str, Path]:
    """The folder of a precompiled header for each compilation that can use one, by its stem."""
    visible = cache(partial(_visible, tree))
    needs = [need for compilation in compilations if (need := _need(tree, compilation, visible))]
    wanted = [need.best for need in needs]
    for recipe in dict.fromkeys(wanted):
        if not (folder := shop.tools.path(recipe.name)).exists():
            marker = folder.with_name(f".{folder.name}.{_WANTED}")
            has_stand_in = all(_first_fit(shop, need) for need in needs if need.best == recipe)
            # The first build never waits for what only later ones gain by. One that comes again does.
            if not has_stand_in and (wanted.count(recipe) >= _FILES_THAT_PAY_AT_ONCE or marker.exists()):
                make_header(shop, recipe)
            else:
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
                shop.later(partial(make_header, recipe=recipe))
    return {need.compilation.stem: found for need in needs if (found := _first_fit(shop, need))}


def header_flags(shop: Workshop, folder: Path | None, side: int) -> list[str]:
    return ["-Xclang", "-include-pch", "-Xclang", str(shop.path(folder) / f"{side}.pch")] if folder else []


def recipe_for(compilation: Compilation, switches: Mapping[str, str], headers: Iterable[str]) -> Recipe:
    included = set(headers)
    included -= {implied for header in included for implied in _LARGE[header]}
    return Recipe(
        compiler=(*compilation.clang, *filter(safe_flags.GENERATION.fullmatch, compilation.flags.host)),
        sides=tuple(map(tuple, compilation.sides)),
        switches=tuple(sorted(switches.items())),
        headers=tuple(header for header in reversed(_LARGE) if header in included),
    )


def make_header(shop: Workshop, recipe: Recipe) -> None:
    def make(folder: Path) -> None:
        shop.journal.progress(f"Precompiling {', '.join(Path(header).name for header in recipe.headers)}")
        # Clang records the path of the text, and reads it again on use. Standard input has no path.
        text = [recipe.text.encode()]
        with shop.shell() as shell, ThreadPoolExecutor(shop.settings.build_cpus) as pool:

            def precompile(side: int) -> bool:
                emit = ["-S", "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates"]
                argv = [*recipe.compiler, *recipe.sides[side], *emit, "-w", "-MD", "-MF", f"{side}.d", "-", "-o"]
                return shell.run([*argv, f"{side}.pch"], stdin=text).succeeded

            sides = range(len(recipe.sides))
            # The folder stays empty if these headers do not compile alone, so that nobody tries again.
            if all(list(pool.map(precompile, sides))):
                shell.take({f"{side}.pch": folder / f"{side}.pch" for side in sides})
                _write_vocabulary(shell, [f"{side}.d" for side in sides], folder)

    with suppress(BuildFailedError):
        folder = shop.tools.ensure(recipe.name, make, shop.journal.progress)
        folder.with_name(f".{folder.name}.{_WANTED}").unlink(missing_ok=True)
        limit = shop.settings.max_header_cache_size
        trim(folder.parent.glob("[!.]*"), limit, spare_seconds=SECONDS_SAFE_FROM_EVICTION)
    shop.journal.check()


def _visible(tree: SourceTree, *folders: str) -> frozenset[str]:
    tops = [f"{top}/" if top else "" for top in map(tree.resolve_inside, folders)]
    return frozenset(
        path.removeprefix(top) for path in (tree.files() if tops else ()) for top in tops if path.startswith(top)
    )


def _need(tree: SourceTree, compilation: Compilation, visible: Callable[..., frozenset[str]]) -> _Need | None:
    flags = compilation.flags
    if compilation.language == "c" or compilation.uses_nvcc or not safe_flags.are_safe(flags.host, flags.nvcc):
        return None
    macros: dict[str, str] = {"__cplusplus": "1", "NDEBUG": "1"}
    macros |= {"GOOGLE_CUDA": "1"} if compilation.toolchain.cuda else {}
    macros |= {"__CUDACC__": "1"} if compilation.language == "cuda" else {}
    touched, folders = set(), []
    for flag in filter(safe_flags.PREPROCESSING.fullmatch, flags.host):
        if macro := re.fullmatch(r"-([DU])(\w+)(?:[^=]*=(.*))?", flag):
            touched.add(macro[2])
            macros.pop(macro[2], None)
            macros |= {macro[2]: "1" if macro[3] is None else macro[3]} if macro[1] == "D" else {}
        elif flag.startswith("-I"):
            folders.append(flag[2:])
        else:
            return None
    found = Preamble(tree, compilation.toolchain.release.include_dir, folders, macros).scan(compilation.source)
    inclusions: dict[str, Inclusion] = {}
    for header, inclusion in found.items():
        if (large := _ALSO_INCLUDES.get(header, header)) in _LARGE:
            for implied in (large, *_LARGE[large]):
                inclusions.setdefault(implied, inclusion)
    switches = next((inclusion.switches for inclusion in inclusions.values()), None)
    if switches is None or not set(switches.values()) <= {"", "1"}:
        return None
    return _Need(
        compilation=compilation,
        best=recipe_for(compilation, switches, inclusions),
        inclusions=inclusions,
        macros=frozenset(touched - set(SWITCHES)),
        visible=visible(*folders),
    )


def _first_fit(shop: Workshop, need: _Need) -> Path | None:
    """The largest header that is there already, and leaves this file's meaning alone."""
    included = [header for header in _LARGE if header in need.inclusions]
    choices = [choice for count in (1, 2, 3) for choice in combinations(included, count)]
    choices.sort(key=lambda choice: [header not in choice for header in _LARGE])
    recipes = dict.fromkeys(replace(need.best, headers=recipe_for(need.compilation, {}, c).headers) for c in choices)
    for recipe in recipes:
        with suppress(FileNotFoundError):
            if _fits(need, recipe, _read_vocabulary(shop.tools.path(recipe.name))):
                return shop.tools.find(recipe.name)
    return None


def _fits(need: _Need, recipe: Recipe, vocabulary: _Vocabulary) -> bool:
    inclusions = [need.inclusions[header] for header in recipe.headers]
    return (
        vocabulary.names.isdisjoint(need.macros)
        and all(vocabulary.names.isdisjoint(inclusion.names) for inclusion in inclusions)
        and all(vocabulary.macros.isdisjoint(inclusion.words) for inclusion in inclusions)
        and vocabulary.files.isdisjoint(need.visible)
    )


def _write_vocabulary(shell: Shell, depfiles: Sequence[str], folder: Path) -> None:
    """From the headers' own text, with the branches that the preprocessor skipped."""
    listed, content = bytearray(), bytearray()
    shell.run(["cat", *depfiles], stdout=listed.extend)
    paths = {word.replace(b"\\ ", b" ") for word in re.findall(rb"(?<!\S)/(?:\\ |\S)+", bytes(listed))}
    shell.run(["bash", "-c", 'mapfile -t; cat "${MAPFILE[@]}"'], stdin=[b"\n".join(paths)], stdout=content.extend)
    text = without_comments(content.decode(errors="replace"))
    words = {
        "names": {*re.findall(r"\b[A-Za-z_]\w*", re.sub(r'"(?:\\.|[^"\\\n])*"|#\s*include.*', "", text))},
        "macros": {*re.findall(r"#\s*define\s+(\w+)", text), *SWITCHES},
        "files": {*re.findall(r'#\s*include\w*\s*["<]([^">]+)', text), *_LARGE},
    }
    (folder / "vocabulary.json").write_text(json.dumps({kind: sorted(found) for kind, found in words.items()}))


def _read_vocabulary(folder: Path) -> _Vocabulary:
    file = folder / "vocabulary.json"
    # The time is also how an evicted header is noticed.
    return _parse_vocabulary(file, file.stat().st_mtime_ns)


@lru_cache(8)
def _parse_vocabulary(file: Path, written_at: int) -> _Vocabulary:
    return _Vocabulary(**{kind: frozenset(words) for kind, words in json.loads(file.read_bytes()).items()})

"""Getting a worker ready for a target, so that even its first op is quick. It makes no artifact."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tffarm.farm.planning.warm import WarmJob
from tffarm.results import FailureKind
from tffarm.sources.file_names import Language
from tffarm_worker.compile.header_cache import (
    COMMON_SHAPES,
    GPU_HELPER,
    KERNEL,
    OP,
    SHAPES,
    Recipe,
    make_header,
    recipe_for,
)
from tffarm_worker.compile.link import Linker
from tffarm_worker.compile.objects import compilers_at_once
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.toolchain.compilation import Compilation
from tffarm_worker.toolchain.flags import apply_policy
from tffarm_worker.toolchain.toolchain import Toolchain, prepare_toolchain
from tffarm_worker.verify.load_test import LoadTester

_THREADS, _GPU = {"EIGEN_USE_THREADS": ""}, {"EIGEN_USE_GPU": ""}


def build(context: BuildContext, job: WarmJob) -> list[OutputFile]:
    with context.journal.step("prepare", FailureKind.DEPENDENCY):
        toolchain = prepare_toolchain(context)
        Linker(context, toolchain)
        release, platform = toolchain.release, context.plan.target.platform
        LoadTester(context.tools, context.sandboxes, platform, release.framework, release.runtime)
    with context.journal.step("precompile headers", FailureKind.COMPILE):
        recipes = _usual_headers(toolchain)
        with ThreadPoolExecutor(compilers_at_once(context.settings)) as pool:
            list(pool.map(partial(make_header, context), [recipe for recipe in recipes if len(recipe.passes) == 1]))
        for recipe in recipes:
            make_header(context, recipe)
    return []


def _usual_headers(toolchain: Toolchain) -> list[Recipe]:
    """Those that ops most often include. Others are made once a build has wanted them."""

    def plain(language: Language) -> Compilation:
        flags = apply_policy([], language, toolchain.abi, [])
        return Compilation(toolchain=toolchain, source="", language=language, flags=flags, stem="")

    ways = [{}, _THREADS, *([_GPU, _GPU | _THREADS] if toolchain.cuda else [])]
    recipes = [recipe_for(plain("c++"), switches, [KERNEL]) for switches in ways]
    pairs = [(first, shapes) for first in (KERNEL, OP) for shapes in (SHAPES, COMMON_SHAPES)]
    recipes += [recipe_for(plain("c++"), {}, headers) for headers in pairs]
    if toolchain.cuda and toolchain.cuda.plan.compiler == "clang":
        recipes.append(recipe_for(plain("cuda"), _GPU, [KERNEL, GPU_HELPER]))
    return recipes

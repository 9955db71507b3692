"""Planning the build of a user's Bazel workspace."""

import re

from tffarm.errors import InvalidInputError
from tffarm.model.plan import BazelJob, CudaPlan, Plan
from tffarm.model.request import BuildRequest
from tffarm.platforms import Platform
from tffarm.sources.tree import SourceTree
from tffarm.targets.bazel import DEFAULT, choose_bazel
from tffarm.targets.cuda import toolkits
from tffarm.targets.packages import pinned, pinned_sets

_BUILD_FILE = re.compile(r"(.*/)?BUILD(\.bazel)?")
_STARLARK = re.compile(rf"{_BUILD_FILE.pattern}|.*\.(bzl|BUILD|bazelrc)")
_CUDA_LIBRARY = re.compile(rb"(?:cuda:|-l)(?:(cublas|cufft|curand|cusolver|cusparse|cudnn)|cuda(?:_driver)?\b)")


def plan_workspace(request: BuildRequest, plan: Plan, tree: SourceTree, cudnn: str) -> Plan:
    """`plan` has the target and its toolchain."""
    _refuse_unsupported(plan)
    if not any(map(_BUILD_FILE.fullmatch, tree.files())):
        raise InvalidInputError("The sources are no Bazel workspace: they hold no BUILD or BUILD.bazel file.")
    bazel, notes = choose_bazel(_wanted_bazel(tree))
    job = BazelJob(
        bazel=bazel,
        targets=request.targets or ([] if request.tests else ["//..."]),
        tests=request.tests or [],
        cuda_libraries=_cuda_libraries(tree, plan.cuda, cudnn),
    )
    toolchain = plan.toolchain | bazel_digests(bazel)
    return plan.model_copy(update={"job": job, "toolchain": toolchain, "warnings": plan.warnings + notes})


def bazel_digests(bazel: str, *more: str) -> dict[str, str]:
    return {name: pinned(name).digest for name in (f"bazel/{bazel}", "bazel/programs", *more)}


def require_bazel_platform(platform: Platform) -> None:
    if not platform.traits.is_native:
        raise InvalidInputError(f"The farm runs Bazel for {Platform.LINUX_X86_64} only, not for {platform}.")


def _refuse_unsupported(plan: Plan) -> None:
    require_bazel_platform(plan.target.platform)
    if plan.cuda and plan.cuda.compiler != "nvcc":
        raise InvalidInputError("A Bazel workspace's CUDA sources are compiled by nvcc. Leave out `cuda_compiler`.")
    if plan.cuda and toolkits()[plan.cuda.version].host != "clang":
        raise InvalidInputError(f"A Bazel workspace needs CUDA 12.0 or newer, not {plan.cuda.version}.")


def _wanted_bazel(tree: SourceTree) -> str:
    text = tree.read(".bazelversion", 1024).decode("utf-8-sig", "replace") if tree.has_file(".bazelversion") else ""
    return next(iter(text.split()), DEFAULT)


def _cuda_libraries(tree: SourceTree, cuda: CudaPlan | None, cudnn: str) -> list[str]:
    """Each is a large download, so only those that the workspace mentions are installed."""
    if not cuda or cuda.image:
        return []
    texts = (tree.read(path) for path in filter(_STARLARK.fullmatch, tree.files()))
    names = {name.decode() or "cuda" for text in texts for name in _CUDA_LIBRARY.findall(text)}
    return sorted({cudnn if name == "cudnn" else name for name in names} & pinned_sets(f"cuda-{cuda.version}").keys())

"""The planner of the kind `bazel`: a user's Bazel workspace."""

import posixpath
import re
import sys
from collections.abc import Iterator
from typing import ClassVar, Literal, Self

from pydantic import Field

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.catalog import Catalog
from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.machine import PROGRAMS
from tffarm.farm.planning.toolchains import choose_toolchain, require_bazel_platform
from tffarm.model.plan import CudaPlan, Job, Plan
from tffarm.sources.project_tests import TEST_FILE_STUB
from tffarm.sources.tree import SourceTree
from tffarm.targets.bazel import DEFAULT, DEFAULT_FOR_MODULES, BazelChoice, choose_bazel
from tffarm.targets.packages import OPENMP

_BUILD_FILE = re.compile(r"(.*/)?BUILD(\.bazel)?")
_STARLARK = re.compile(rf"{_BUILD_FILE.pattern}|.*\.(bzl|BUILD|bazelrc)")
_READ_BEFORE_ANY_ACTION = re.compile(r"(.*/)?WORKSPACE(\.bazel|\.bzlmod)?|.*(MODULE\.bazel|\.bzl|\.bazelrc)")
_DECLARATION = re.compile(r"(?m)^(?!(?:workspace|module)\b)[\w\[]")
_BAZELISK_VERSION = re.compile(r"(?m)^[ \t]*USE_BAZEL_VERSION[ \t]*=[ \t]*([^\s/]+)[ \t]*$")
_OLD_PLATFORMS = re.compile(rb"@bazel_tools//platforms\b")
_PYTHON_OR_SCRIPT = re.compile(rb"\.py\b|\b(py|sh)_test\b")
_CUDA_LIBRARY = re.compile(rb"(?:cuda:|-l)(?:(cublas|cufft|curand|cusolver|cusparse|cudnn)|cuda(?:_driver)?\b)")

_ALL_OF_CUDA = re.compile(rb"@local_config_cuda//cuda(?::cuda)?[\"']")


class BazelJob(Job, frozen=True):
    test_file_stub: ClassVar[bytes] = TEST_FILE_STUB

    kind: Literal["bazel"] = "bazel"
    bazel: str
    """The version of Bazel."""
    targets: list[str]
    tests: list[str]
    cuda_libraries: list[str]
    """The pinned sets of CUDA's libraries to install."""
    is_stage: bool = Field(default=False, exclude_if=lambda is_stage: not is_stage)
    """Whether the `tests` are built and not run, and what later steps need is attached."""

    def as_stage(self) -> Self:
        return self.model_copy(update={"is_stage": True})

    def test_files(self, tree: SourceTree) -> list[str]:
        """Return only those that no repository rule or .bazelrc may read, since Bazel logs only what actions read."""
        text = b"\n".join(map(tree.read, filter(_READ_BEFORE_ANY_ACTION.fullmatch, tree.files())))
        words = set(re.findall(r"[\w.+-]+", text.decode(errors="replace")))
        paths = (path for path in super().test_files(tree) if not _READ_BEFORE_ANY_ACTION.fullmatch(path))
        return [path for path in paths if posixpath.basename(path) not in words]


JOB = BazelJob


def plan(context: PlanningContext) -> Plan:
    request, sources = context.request, context.require_sources("A Bazel build")
    require_bazel_platform(context.platform)
    toolchain = choose_toolchain(context, for_python=True)
    if toolchain.cuda:
        _refuse_unsupported(toolchain.cuda)
    if not any(map(_BUILD_FILE.fullmatch, sources.tree.files())):
        raise InvalidInputError("The sources are no Bazel workspace: they hold no BUILD or BUILD.bazel file.")
    bazel = _choose_bazel(sources.tree, context.catalog)
    context.warnings.extend(bazel.notes)
    only_tests = request.tests and not (request.test_command or request.wheel)
    job = BazelJob(
        bazel=bazel.version,
        targets=request.targets or ([] if only_tests else ["//..."]),
        tests=request.tests or [],
        cuda_libraries=_cuda_libraries(sources.tree, toolchain.cuda, toolchain.cudnn),
    )
    return toolchain.plan(job, sources=sources.digest, pins=[*bazel.pins, OPENMP, PROGRAMS], solved=bazel.solved)


def may_test_with_python(tree: SourceTree) -> bool:
    """Return whether the workspace names a Python file, or has a test that is a script and so may call Python."""
    return any(map(_PYTHON_OR_SCRIPT.search, _starlark(tree)))


def is_starlark(path: str) -> bool:
    """Return whether Bazel may read a file as it loads the targets."""
    return bool(_STARLARK.fullmatch(path))


def starlark_of(tree: SourceTree, path: str, max_bytes: int = sys.maxsize) -> str:
    """Return the text of one of Bazel's files, which is empty if the tree has no such file."""
    text = tree.read(path, max_bytes).decode("utf-8-sig", "replace") if tree.has_file_inside(path) else ""
    return re.sub(r"\r\n?", "\n", text)


def workspace_file(tree: SourceTree) -> str:
    return "WORKSPACE.bazel" if tree.has_file("WORKSPACE.bazel") else "WORKSPACE"


def declares_repositories(tree: SourceTree) -> bool:
    """Return whether there is a WORKSPACE file that does more than name the workspace."""
    return bool(_DECLARATION.search(starlark_of(tree, workspace_file(tree))))


def _refuse_unsupported(cuda: CudaPlan) -> None:
    if cuda.compiler != "nvcc":
        raise InvalidInputError("A Bazel workspace's CUDA sources are compiled by nvcc. Leave out `cuda_compiler`.")


def _choose_bazel(tree: SourceTree, catalog: Catalog) -> BazelChoice:
    has_workspace = declares_repositories(tree)
    # As in Bazelisk, the last setting in its own file comes first. One with a slash names a wrapper, such as Aspect's.
    named = _BAZELISK_VERSION.findall(starlark_of(tree, ".bazeliskrc", 1 << 16))[-1:]
    named += starlark_of(tree, ".bazelversion", 1024).split()
    if named:
        # Bazel 7 leaves a MODULE.bazel of comments in every workspace.
        has_modules = bool(_DECLARATION.search(starlark_of(tree, "MODULE.bazel")))
        return choose_bazel(named[0], catalog.bazel_packages, needs_workspace=has_workspace and not has_modules)
    is_newer = tree.has_file("MODULE.bazel") and not (has_workspace or any(map(_OLD_PLATFORMS.search, _starlark(tree))))
    return BazelChoice(DEFAULT_FOR_MODULES if is_newer else DEFAULT)


def _starlark(tree: SourceTree) -> Iterator[bytes]:
    return map(tree.read, filter(is_starlark, tree.files()))


def _cuda_libraries(tree: SourceTree, cuda: CudaPlan | None, cudnn: str) -> list[str]:
    """Name the CUDA libraries that the workspace mentions. Each is a large download, so no other is installed."""
    if not cuda:
        return []
    texts = list(_starlark(tree))
    names = {name.decode() or "cuda" for text in texts for name in _CUDA_LIBRARY.findall(text)}
    if any(map(_ALL_OF_CUDA.search, texts)):
        names |= {"cublas", "cudnn", "cufft", "curand"}
    return sorted({cudnn if name == "cudnn" else name for name in names} & cuda.package_sets.keys())

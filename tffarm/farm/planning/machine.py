"""Planning the machine that a project's own build files run on, from what they mention."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.toolchains import ToolchainChoice
from tffarm.model.plan import Job
from tffarm.sources.file_names import is_code
from tffarm.sources.project_tests import TEST_FILE_STUB
from tffarm.sources.tree import SourceTree
from tffarm.targets.environments import Environment, EnvironmentSpec
from tffarm.targets.packages import OPENMP, PackageSet

PROGRAMS = "command/programs"
PINS = (PROGRAMS, OPENMP)

_MAX_BUILD_FILE_BYTES = 2 << 20
_MAX_NAMES = 100
_PROSE = re.compile(r".*\.(md|rst|html|ipynb|json|csv)|(README|LICENSE|NOTICE|PKG-INFO).*")
_LIBRARIES = rb"(cublas|cufft|curand|cusolver|cusparse|cudnn)"
_INCLUDED_LIBRARY = re.compile(rb'#[ \t]*include[ \t]*[<"][\w/]{0,100}?' + _LIBRARIES)
_NAMED_LIBRARY = re.compile(rb"(?:-l|lib|cuda_|[^a-z0-9_])" + _LIBRARIES, re.IGNORECASE)
_COMPILER = re.compile(rb"\b(?:gcc|g\+\+|cc|c\+\+|clang|clang\+\+)-\d{1,2}(?:\.\d{1,2}){0,2}\b")
# The version may be in a variable, as in `CUDA_VER = 9.0` and `/usr/local/cuda-$(CUDA_VER)`.
_CUDA_VERSION = re.compile(rb"cuda\w{0,20}[-=:? \t\"']{1,40}(\d{1,2}(?:\.\d{1,2})?)\b", re.IGNORECASE)


class MachineJob(Job, frozen=True):
    """The base of the jobs that run a project's own build files."""

    test_file_stub: ClassVar[bytes] = TEST_FILE_STUB

    environment: Environment
    packages: PackageSet | None
    cuda_libraries: list[str]
    """The pinned sets of CUDA's libraries to install."""
    compiler_names: list[str]
    """The names with a version by which the project calls a compiler, such as g++-4.8."""
    cuda_versions: list[str]
    """The versions that the project may put after /usr/local/cuda-."""


def plan_machine(
    context: PlanningContext, toolchain: ToolchainChoice, spec: EnvironmentSpec, command: str = ""
) -> dict[str, Any]:
    """Return the fields of a `MachineJob`, besides its kind."""
    tree = context.require_sources("A project").tree
    build_files = b"\n".join([command.encode(), *_build_files(tree)])
    specs = context.request.packages if context.platform.traits.is_native else None
    return {
        "environment": context.catalog.environment(spec),
        "packages": _packages(context, specs, spec.python) if specs else None,
        "cuda_libraries": _cuda_libraries(tree, build_files, toolchain),
        "compiler_names": _found(_COMPILER, build_files),
        "cuda_versions": _found(_CUDA_VERSION, build_files) if toolchain.cuda else [],
    }


def _packages(context: PlanningContext, specs: Sequence[str], python: str) -> PackageSet:
    """Solve `packages`. Those that are Python's must be for the build's version of it."""
    packages = context.solve(specs)
    has_python = any(re.match(r"[\w-]+/python-\d", pin) for pin in packages.packages)
    return context.solve([*specs, f"python {python}.*"]) if has_python else packages


def _build_files(tree: SourceTree) -> Iterator[bytes]:
    """Yield the text of every file that may say how to build. Scripts go by any name, so only others are ruled out."""
    for path in tree.files():
        if not (is_code(path) or _PROSE.fullmatch(posixpath.basename(path))):
            text = tree.read(path) if tree.size_of(path) <= _MAX_BUILD_FILE_BYTES else b""
            if b"\0" not in text:
                yield text


def _cuda_libraries(tree: SourceTree, build_files: bytes, toolchain: ToolchainChoice) -> list[str]:
    """Name the CUDA libraries that the project mentions, and the driver's stub. Each library is a large download."""
    if not toolchain.cuda or toolchain.cuda.is_in_image:
        return []
    names = {"cuda", *(name.lower() for name in _found(_NAMED_LIBRARY, build_files))}
    for path in filter(is_code, tree.files()):
        names.update(_found(_INCLUDED_LIBRARY, tree.read(path)))
    wanted = {toolchain.cudnn if name == "cudnn" else name for name in names}
    return sorted(wanted & toolchain.cuda.package_sets.keys())


def _found(pattern: re.Pattern[bytes], text: bytes) -> list[str]:
    return sorted({match.decode() for match in pattern.findall(text)})[:_MAX_NAMES]

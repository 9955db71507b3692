"""The planner of the kind `command`: a project's own build system."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import bracex
from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.patterns import relative
from tffarm.farm.planning.toolchains import ToolchainChoice, choose_toolchain
from tffarm.model.plan import Job, Plan
from tffarm.platforms import Platform
from tffarm.sources.file_names import is_code
from tffarm.sources.tree import SourceTree
from tffarm.targets.environments import Environment, EnvironmentSpec
from tffarm.targets.packages import OPENMP, PackageSet, pinned_sets
from tffarm.targets.wheel import Wheel

PROGRAMS = "command/programs"

_OLDEST_PYTHON = Version("3.6")
_MAX_BUILD_FILE_BYTES = 2 << 20
_MAX_NAMES = 100
_PROSE = re.compile(r".*\.(md|rst|html|ipynb|json|csv)|(README|LICENSE|NOTICE|PKG-INFO).*")
_LIBRARIES = rb"(cublas|cufft|curand|cusolver|cusparse|cudnn)"
_INCLUDED_LIBRARY = re.compile(rb'#[ \t]*include[ \t]*[<"][\w/]{0,100}?' + _LIBRARIES)
_NAMED_LIBRARY = re.compile(rb"(?:-l|lib|cuda_|[^a-z0-9_])" + _LIBRARIES, re.IGNORECASE)
_COMPILER = re.compile(rb"\b(?:gcc|g\+\+|cc|c\+\+|clang|clang\+\+)-\d{1,2}(?:\.\d{1,2}){0,2}\b")
# The version may be in a variable, as in `CUDA_VER = 9.0` and `/usr/local/cuda-$(CUDA_VER)`.
_CUDA_VERSION = re.compile(rb"cuda\w{0,20}[-=:? \t\"']{1,40}(\d{1,2}(?:\.\d{1,2})?)\b", re.IGNORECASE)


class CommandJob(Job, frozen=True):
    kind: Literal["command"] = "command"
    command: str
    artifacts: list[str] | None
    """The patterns of the files to keep, or None for every shared library that the command makes."""
    environment: Environment
    packages: PackageSet | None
    cuda_libraries: list[str]
    """The pinned sets of CUDA's libraries to install."""
    compiler_names: list[str]
    """The names with a version by which the project calls a compiler, such as g++-4.8."""
    cuda_versions: list[str]
    """The versions that the project may put after /usr/local/cuda-."""


JOB = CommandJob


def plan(context: PlanningContext) -> Plan:
    sources = context.require_sources("A `command`")
    command = _command(context)
    context = _with_python(context)
    toolchain = choose_toolchain(context, for_python=True)
    request, wheel = context.request, toolchain.tensorflow
    assert request.python
    assert isinstance(wheel, Wheel)
    build_files = b"\n".join([command.encode(), *_build_files(sources.tree)])
    job = CommandJob(
        command=command,
        artifacts=request.artifacts and list(map(_pattern, request.artifacts)),
        packages=_packages(context, request.packages, request.python) if request.packages else None,
        environment=context.catalog.environment(EnvironmentSpec(tensorflow=wheel, python=request.python)),
        cuda_libraries=_cuda_libraries(sources.tree, build_files, toolchain),
        compiler_names=_found(_COMPILER, build_files),
        cuda_versions=_found(_CUDA_VERSION, build_files) if toolchain.cuda else [],
    )
    return toolchain.plan(job, sources=sources.digest, pins=[PROGRAMS, OPENMP])


def _command(context: PlanningContext) -> str:
    """Return the request's command, or refuse a request that cannot have one."""
    request = context.request
    if not context.platform.traits.is_native:
        raise InvalidInputError(f"A `command` builds for {Platform.LINUX_X86_64} only, not for {context.platform}.")
    if request.cuda and request.cuda_compiler != "nvcc":
        raise InvalidInputError("A `command` compiles CUDA sources with nvcc. Leave out `cuda_compiler`.")
    if not request.command or not request.command.strip() or "\0" in request.command:
        raise InvalidInputError('`command` must be a line for the shell, such as "make".')
    return request.command.replace("\r\n", "\n")


def _with_python(context: PlanningContext) -> PlanningContext:
    """Return the context with a `python`. The default is the release's oldest, which suits old projects best."""
    python = context.request.python
    if not python:
        wheel = replace(context, warnings=[]).find_release().wheel
        offered = context.catalog.releases.offered_pythons(wheel, context.platform)
        python = next((one for one in offered if Version(one) >= _OLDEST_PYTHON), str(_OLDEST_PYTHON))
    if Version(python) < _OLDEST_PYTHON:
        raise InvalidInputError(f"A `command` cannot have Python {python}. The oldest is {_OLDEST_PYTHON}.")
    return replace(context, request=context.request.model_copy(update={"python": python}))


def _pattern(text: str) -> str:
    pattern = relative(text)
    if pattern.startswith("/") or ".." in pattern.split("/"):
        raise InvalidInputError(f"`artifacts` has {text!r}, which leads outside the sources.")
    try:
        bracex.expand(pattern)
    except bracex.ExpansionLimitException as error:
        raise InvalidInputError(f"The pattern {text!r} cannot be used: {error}") from error
    return pattern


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
    if not toolchain.cuda or toolchain.cuda.image:
        return []
    names = {"cuda", *(name.lower() for name in _found(_NAMED_LIBRARY, build_files))}
    for path in filter(is_code, tree.files()):
        names.update(_found(_INCLUDED_LIBRARY, tree.read(path)))
    wanted = {toolchain.cudnn if name == "cudnn" else name for name in names}
    return sorted(wanted & pinned_sets(f"cuda-{toolchain.cuda.version}").keys())


def _found(pattern: re.Pattern[bytes], text: bytes) -> list[str]:
    return sorted({match.decode() for match in pattern.findall(text)})[:_MAX_NAMES]

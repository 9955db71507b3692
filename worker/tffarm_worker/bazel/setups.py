"""The ways in which a workspace can get its dependencies, in the order in which the farm tries them.

Only Bazel can tell which repositories the targets need.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tffarm.farm.planning.bazel import declares_repositories, starlark_of, workspace_file
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.rules.wording import listing
from tffarm.sources.tree import SourceTree
from tffarm_worker.bazel import tensorflow_stub
from tffarm_worker.bazel.bazelrc import Bazelrc
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.bazel.module_file import MODULE_FILE, Dependency
from tffarm_worker.bazel.modules import USABLE_STUBS, Modules, supply_modules
from tffarm_worker.bazel.registries import Registries
from tffarm_worker.bazel.repositories import FOLDER, SUPPLIED, as_repositories
from tffarm_worker.bazel.stub_rules import STUBS, removed_rules
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.downloads.downloader import Downloader

_WORKSPACE_OF_MODULES = "WORKSPACE.bzlmod"
_ANYTHING = re.compile("")
_NOTHING = re.compile("(?!)")
_IN_A_REGISTRY = re.compile(r"(.+)/(?:bazel_registry\.json|modules/[^/]+/[^/]+/MODULE\.bazel)")
_UNRESOLVED = re.compile(r"Error computing the main repository mapping.*(?:registr|MODULE\.bazel)", re.DOTALL)
_ABSENT = (
    r"(?:no such (?:package|target)|cannot load|[Uu]nable to find package for|[Ff]ailed to load Starlark extension)"
)
_LACKS_A_REPOSITORY = re.compile(
    rf"{_ABSENT} '?@|Repository '@[^']*' is not defined|No repository visible as|does not contain symbol"
    r"|[Cc]ycle in the workspace file|ERROR: .*WORKSPACE"
)
# TensorFlow's macros declare it, and the CUDA toolkit has had its headers since version 11.
_CUB = "cub_archive"
_CUB_BUILD = 'cc_library(name = "cub", visibility = ["//visibility:public"])\n'
_MODULES_IGNORED = Finding(
    code="bazel-modules-ignored",
    severity="warning",
    message=f"Bazel failed with {MODULE_FILE}, so this build does without that file.",
    fix="Nothing, if the targets need none of its modules. The log has the failure.",
)

Files = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The files and flags with which Bazel finds a workspace's dependencies in one way."""

    files: Files
    flags: list[str]
    may_lack: re.Pattern[str] = _NOTHING
    """Matches the output of a failure that says less about the workspace than the failure before it."""
    warnings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Attempt:
    """A setup that is made only if its turn comes."""

    description: str
    follows: re.Pattern[str]
    """Matches the output of the failures that it may mend."""
    setup: Callable[[], Setup]


class Setups:
    """Makes the setups of one workspace, for a sandbox that has the farm's repositories."""

    def __init__(self, shell: Shell, tree: SourceTree, bazel: Installation, downloader: Downloader) -> None:
        self._shell = shell
        self._tree = tree
        self._bazel = bazel
        self._downloader = downloader
        self._folder = shell.work / FOLDER
        self._workspace = workspace_file(tree)
        self._tensorflow = tensorflow_stub.tensorflow_stub(tree, self._workspace)
        self._rc = Bazelrc(tree)

    def attempts(self) -> list[Attempt]:
        major = self._bazel.major
        has_modules = major >= 6 and self._tree.has_file(MODULE_FILE)
        prefers_modules = major >= 9 or self._rc.is_enabled("bzlmod", default=major >= 7)
        prefers_modules |= not declares_repositories(self._tree)
        is_last_resort = has_modules and prefers_modules
        stubbed = partial(self._without_modules, self._tensorflow, is_last_resort=is_last_resort)
        without_modules = [Attempt(f"without {MODULE_FILE}", _ANYTHING, stubbed)]
        if self._tensorflow:
            real = partial(self._without_modules, {}, is_last_resort=is_last_resort)
            without_modules.append(Attempt(f"with the real @{tensorflow_stub.NAME}", _LACKS_A_REPOSITORY, real))
        if not has_modules:
            return without_modules
        if prefers_modules:
            return [*self._attempts_with_modules(), *without_modules]
        return [*without_modules, *self._attempts_with_modules()]

    def _attempts_with_modules(self) -> list[Attempt]:
        workspace = self._workspace_beside_modules()
        with_stubs = partial(self._with_stubs, self._modules, workspace, self._tensorflow)
        if self._modules.are_all_local:
            return [Attempt(f"with {MODULE_FILE}", _LACKS_A_REPOSITORY, partial(with_stubs, []))]
        return [
            Attempt(f"with {MODULE_FILE}", _LACKS_A_REPOSITORY, partial(self._with_registries, workspace)),
            Attempt("with stubs of the modules it lacks", _UNRESOLVED, lambda: with_stubs(self._registries())),
        ]

    def _registries(self) -> list[str]:
        """Return those of the .bazelrc, or else the default one, at the address where Bazel has asked it."""
        asked = (match[1] for url in self._downloader.requested if (match := _IN_A_REGISTRY.fullmatch(url)))
        return self._rc.values("registry") or list(dict.fromkeys(asked))

    @cached_property
    def _implicit(self) -> list[Dependency]:
        return supply_modules(self._shell, self._bazel)

    @cached_property
    def _modules(self) -> Modules:
        pairs = (option.partition("=") for option in self._rc.values("override_module"))
        overrides = {name: path.removeprefix("%workspace%/") for name, _, path in pairs}
        return Modules(self._tree, self._implicit, overrides, is_read=True)

    def _with_registries(self, workspace: str) -> Setup:
        setup = self._with_modules(workspace, self._tensorflow)
        return replace(setup, files=setup.files | self._modules.files(self._visible(workspace)))

    def _with_stubs(self, modules: Modules, workspace: str, tensorflow: Files, registries: Sequence[str]) -> Setup:
        setup = self._with_modules(workspace, tensorflow)
        substitutes = modules.substitutes(Registries(registries, self._tree, self._downloader.read))
        flags = [f"--override_module={name}={self._folder / name}" for name in substitutes.stubs]
        if self._bazel.major >= 8:
            # By default, Bazel 8 loads far more of these modules than their stubs have.
            flags.append(f"--incompatible_autoload_externally={','.join(removed_rules(self._bazel.major))}")
        if self._bazel.major >= 9:
            flags.append("--noincompatible_disable_autoloads_in_main_repo")
        named = [name for name in substitutes.stubs if name in modules.named]
        return Setup(
            files=setup.files | modules.files(self._visible(workspace), substitutes.versions),
            flags=[*setup.flags, *flags],
            may_lack=re.compile(rf"{_ABSENT} '?@+(?:{'|'.join(named)})\b") if named else _NOTHING,
            warnings=[_stubbed(named)] if named else [],
        )

    def _without_modules(self, tensorflow: Files, *, is_last_resort: bool) -> Setup:
        workspace = starlark_of(self._tree, self._workspace)
        major = self._bazel.major
        if major >= 8:
            # These need their own modules whatever the workspace has.
            is_read = major == 8 and declares_repositories(self._tree)
            modules = Modules(self._tree, self._implicit, {}, is_read=False)
            setup = self._with_stubs(modules, workspace if is_read else "", tensorflow, [])
        else:
            setup = self._with_workspace(self._workspace, workspace, tensorflow)
            flags = [*(["--noenable_bzlmod"] if major >= 6 else []), *(["--enable_workspace"] if major >= 7 else [])]
            setup = replace(setup, flags=[*setup.flags, *flags])
        return replace(setup, may_lack=_ANYTHING, warnings=[_MODULES_IGNORED]) if is_last_resort else setup

    def _workspace_beside_modules(self) -> str:
        """Return the text of the WORKSPACE file that this Bazel would read as well as MODULE.bazel, if any."""
        major = self._bazel.major
        if major >= 9 or not self._rc.is_enabled("workspace", default=major < 8):
            return ""
        name = _WORKSPACE_OF_MODULES if self._tree.has_file(_WORKSPACE_OF_MODULES) else self._workspace
        return starlark_of(self._tree, name)

    def _visible(self, workspace: str) -> list[str]:
        """Name the modules that the root module can use without naming them. A WORKSPACE may declare its own rules."""
        return ["platforms"] if workspace else [one.name for one in self._implicit if one.name in USABLE_STUBS]

    def _with_modules(self, workspace: str, tensorflow: Files) -> Setup:
        """Return what every setup with modules has. `workspace` is the text of a WORKSPACE file to read as well."""
        major = self._bazel.major
        # Unlike WORKSPACE, this file is not followed by Bazel's own downloads.
        setup = self._with_workspace(_WORKSPACE_OF_MODULES, workspace, tensorflow)
        flags = [f"--override_module={name}={self._folder / name}" for name in SUPPLIED]
        flags.append("--check_direct_dependencies=off")
        if major < 9:
            flags.append("--enable_bzlmod")
        if major in (7, 8) and workspace:
            flags.append("--enable_workspace")
        if major >= 7:
            # The farm's modules are not in the workspace's lock file.
            flags.append("--lockfile_mode=update")
        if major < 8:
            # Tests must run the Python that has TensorFlow, and not one that rules_python downloads.
            flags.append("--extra_toolchains=@bazel_tools//tools/python:autodetecting_toolchain")
        marker = {} if self._tree.has_file(self._workspace) else {f"{SOURCES}/{self._workspace}": ""}
        return Setup(files=marker | setup.files, flags=[*flags, *setup.flags])

    def _with_workspace(self, name: str, text: str, tensorflow: Files) -> Setup:
        """Return the setup of a WORKSPACE file, with a call that declares the stubs at its end."""
        stubs, overridden = list(STUBS), list(SUPPLIED)
        files = {}
        if tensorflow:
            stubs.append(_CUB)
            overridden.append(tensorflow_stub.NAME)
            files = as_repositories(tensorflow | {f"{_CUB}/BUILD": _CUB_BUILD})
        ending = f'load("@tffarm//:workspace.bzl", "declare_stubs")\ndeclare_stubs({str(self._folder)!r}, {stubs!r})\n'
        return Setup(
            files={f"{FOLDER}/{path}": one for path, one in files.items()} | {f"{SOURCES}/{name}": f"{text}\n{ending}"},
            flags=[f"--override_repository={name}={self._folder / name}" for name in overridden],
        )


def _stubbed(names: Sequence[str]) -> Finding:
    return Finding(
        code="bazel-module-stubbed",
        severity="warning",
        message=f"No registry that the farm may reach has {listing(names)}, so this build uses the farm's stubs.",
        fix="Nothing, if it builds. Otherwise the operator must list the registry in TFFARM_BAZEL_DOWNLOAD_HOSTS.",
    )

"""A workspace's modules: those in its own tree, those that Bazel itself needs, and the farm's."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tffarm.farm.planning.bazel import starlark_of
from tffarm.sources.tree import SourceTree
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.bazel.module_file import MODULE_FILE, Dependency, ModuleFile
from tffarm_worker.bazel.registries import Registries
from tffarm_worker.bazel.repositories import FOLDER, SUPPLIED
from tffarm_worker.bazel.stub_rules import STUBS
from tffarm_worker.context.shell import SOURCES, Shell

USABLE_STUBS = ("platforms", "rules_license", *STUBS)
"""The stubs that a workspace can build with. The others have at most what Bazel and the real rules_cc need."""

_HOST_PLATFORM = 'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")\n'


def supply_modules(shell: Shell, bazel: Installation) -> list[Dependency]:
    """Make a module of each of the farm's repositories, and return the modules that Bazel itself depends on."""
    text = shell.read(["cat", bazel.install_base / "embedded_tools" / MODULE_FILE]).decode()
    implicit = ModuleFile(text).dependencies
    # Bazel comes with the real platforms, though not as a module.
    shell.run_checked(["cp", "-R", bazel.install_base / "platforms", FOLDER])
    needs = {name: ["tffarm"] for name in SUPPLIED} | {"tffarm": ["platforms", "rules_cc"]}
    files = {}
    for name in dict.fromkeys([*(one.name for one in implicit), *USABLE_STUBS, *SUPPLIED]):
        files[f"{name}/{MODULE_FILE}"] = f'module(name = "{name}")\n' + _dependencies(needs.get(name, []), implicit)
        files[f"{name}/WORKSPACE"] = ""
    if bazel.major >= 7:
        files[f"platforms/{MODULE_FILE}"] += _HOST_PLATFORM
    shell.copy_into(files, FOLDER)
    return implicit


def _dependencies(names: Iterable[str], known: Iterable[Dependency] = ()) -> str:
    """Return a `bazel_dep` for each name, on the last of its `known` versions."""
    versions = {one.name: one.version for one in known}
    return "".join(f'bazel_dep(name = "{name}", version = "{versions.get(name, "")}")\n' for name in names)


@dataclass(frozen=True)
class Substitutes:
    """What lets Bazel resolve modules that no registry has."""

    stubs: list[str]
    versions: dict[str, str]
    """By module, the version to use where the registries have some that are asked for and lack others."""


class Modules:
    """The root module of a tree, if `is_read`, with the local modules that it names."""

    def __init__(
        self, tree: SourceTree, implicit: Sequence[Dependency], overrides: Mapping[str, str], *, is_read: bool
    ) -> None:
        """`overrides` has the folders of the modules that a .bazelrc overrides."""
        self._tree = tree
        self._implicit = implicit
        self._root = self._read(".") if is_read else {MODULE_FILE: ModuleFile("")}
        folders = {name: folder for file in self._root.values() for name, folder in file.overrides.items()}
        self._folders = {name: folder for name, folder in (folders | dict(overrides)).items() if name not in SUPPLIED}
        self._local = {
            name: self._read(folder)
            for name, folder in self._folders.items()
            if folder and tree.has_file_inside(posixpath.join(folder, MODULE_FILE))
        }
        self._overridden = {*self._folders, *SUPPLIED, "bazel_tools", self._root[MODULE_FILE].name} - {""}
        self.named = {one.name for file in self._root.values() for one in file.dependencies}
        """The modules that the root module itself depends on."""

    @property
    def are_all_local(self) -> bool:
        is_downloaded = any(name not in self._local for name in self._folders)
        return not is_downloaded and all(one.name in self._overridden for one in self._dependencies())

    def substitutes(self, registries: Registries) -> Substitutes:
        dependencies = [*self._dependencies(), *self._implicit]
        implicit = {one.name for one in self._implicit}
        pinned = {name: version for file in self._root.values() for name, version in file.pinned.items()}
        available = registries.availability(dependencies, self._overridden, pinned)
        # If a registry has other versions of a module than the one that the workspace names, Bazel reports that.
        misnamed = {
            one.name
            for one in self._dependencies()
            if (version := pinned.get(one.name) or one.version) not in available.found.get(one.name, [version])
        }
        to_pin = (available.lacking & available.found.keys() & {*implicit, *STUBS}) - pinned.keys() - misnamed
        versions = {name: available.newest(name) for name in sorted(to_pin)}
        available = registries.availability(dependencies, self._overridden, pinned | versions)
        # Any other stub is no use to a workspace that names the module, so Bazel reports that one as missing.
        return Substitutes(sorted(available.lacking & {*USABLE_STUBS, *(implicit - self.named)} - misnamed), versions)

    def files(self, visible: Iterable[str], versions: Mapping[str, str] = {}) -> dict[str, str]:
        """Return the modules' files by their paths in the sandbox, with the farm's repositories in place of their own.

        The root module can also use the `visible` modules, and gets these `versions`.
        """
        texts: dict[str, str] = {}
        for files in (*self._local.values(), self._root):
            texts |= {path: file.without(SUPPLIED) for path, file in files.items()}
            texts[next(iter(files))] += "\n" + _dependencies(SUPPLIED)
        taken = {word for file in self._root.values() for word in file.words}
        known = [*self._implicit, *(Dependency(name, version) for name, version in versions.items())]
        texts[MODULE_FILE] += _dependencies([name for name in visible if name not in taken], known)
        for name, version in versions.items():
            texts[MODULE_FILE] += f'single_version_override(module_name = "{name}", version = "{version}")\n'
        return {f"{SOURCES}/{path}": text for path, text in texts.items()}

    def _dependencies(self) -> list[Dependency]:
        of_root = [one for file in self._root.values() for one in file.dependencies]
        local = (file for files in self._local.values() for file in files.values())
        return [*of_root, *(one for file in local for one in file.dependencies if not one.is_dev)]

    def _read(self, folder: str) -> dict[str, ModuleFile]:
        """Return a module's file and those that it includes, by path."""
        paths = [posixpath.normpath(posixpath.join(folder, MODULE_FILE))]
        files = {}
        for path in paths:
            files[path] = ModuleFile(starlark_of(self._tree, path))
            included = (posixpath.normpath(posixpath.join(folder, name)) for name in files[path].includes)
            paths += [one for one in dict.fromkeys(included) if one not in paths and self._tree.has_file_inside(one)]
        return files

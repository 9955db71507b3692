"""Deciding what the tests' Python imports: the project's tree, or a wheel that is installed."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from tffarm.results import FailureKind
from tffarm.sources.project_tests import is_test_file
from tffarm.sources.tree import SourceTree
from tffarm_worker.command.machine import Machine
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES
from tffarm_worker.packaging.project_wheel import installed_path
from tffarm_worker.toolchain.wheels import site_packages

_LINK = 'mkdir -p "./$1" && cp -a "./$1/." "$2/" && rm -r "./$1" && ln -s "$2" "./$1"'
_FINDER = """import sys
from importlib.machinery import PathFinder


class InstalledFirst:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{site!r}]) if name in {modules!r} else None


sys.meta_path.insert(0, InstalledFirst)
"""


def site_folder(machine: Machine) -> PurePosixPath:
    return machine.python_bin.parent / site_packages(machine.python.version)


def make_tree_importable(machine: Machine) -> None:
    """Put the top of the tree and its `src` last on Python's path, as an editable install would."""
    top = machine.shell.work / SOURCES
    machine.shell.copy_into({"tffarm_tree.pth": f"{top}\n{top}/src\n"}, str(site_folder(machine)))


def import_installed_first(machine: Machine, modules: Sequence[str]) -> None:
    """Keep a library or a file of the tree that has the name of one of the modules from being imported in its place."""
    site = str(site_folder(machine))
    finder = _FINDER.format(site=site, modules=list(modules))
    machine.shell.copy_into({"_tffarm_wheel.py": finder, "tffarm_wheel.pth": "import _tffarm_wheel\n"}, site)


def is_test_module(name: str) -> bool:
    """Return whether a top-level module or package holds only tests. Those are run from the tree, shipped or not."""
    return is_test_file(f"{name}.py") or is_test_file(f"{name}/__init__.py")


def remove_shipped(tree: SourceTree, members: Mapping[str, str]) -> dict[str, str]:
    """Take a wheel's modules and packages out of the tree, apart from tests. Return each package's name by its folder.

    `members` has the wheel's name for each Python file of the tree that it ships.
    """
    paths = [path for path, _ in tree.outline()]
    packages = {}
    for path in members.keys() & paths:
        name, *inside = installed_path(members[path]).split("/")
        folder = path.removesuffix("/".join(["", *inside]))
        if folder != path and not is_test_module(name):
            packages[folder] = name
    starts = tuple(f"{folder}/" for folder in packages)
    for path in paths:
        if (path in members or path.startswith(starts)) and not is_test_file(path):
            tree.remove(path)
    return packages


def link_to_installed(machine: Machine, packages: Mapping[str, str]) -> None:
    """Make each folder a link to its installed package, and move its tests there, so that they are found as before."""
    # The packages of a tree may lie inside each other.
    for folder, name in sorted(packages.items(), reverse=True):
        argv = ["sh", "-c", _LINK, "sh", folder, str(site_folder(machine) / name)]
        outcome = machine.run(argv, PATH=machine.own_search_path)
        if not outcome.succeeded:
            raise failed(FailureKind.DEPENDENCY, f"The tests in {folder} cannot join the package.", outcome.output)

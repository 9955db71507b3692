"""Deciding what the tests' Python imports: the project's tree, or a loader wheel that is installed."""

from pathlib import PurePosixPath

from tffarm_worker.command.machine import Machine
from tffarm_worker.context.shell import SOURCES

_FINDER = """import sys
from importlib.machinery import PathFinder


class InstalledFirst:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{site!r}]) if name == {module!r} else None


sys.meta_path.insert(0, InstalledFirst)
"""


def site_folder(machine: Machine) -> PurePosixPath:
    return machine.python_bin.parent / f"lib/python{machine.python.version}/site-packages"


def make_tree_importable(machine: Machine) -> None:
    """Put the top of the tree and its `src` last on Python's path, as an editable install would."""
    top = machine.shell.work / SOURCES
    machine.shell.copy_into({"tffarm_tree.pth": f"{top}\n{top}/src\n"}, str(site_folder(machine)))


def import_installed_first(machine: Machine, module: str) -> None:
    """Keep a library or a file of the tree that has the module's name from being imported in its place."""
    site = str(site_folder(machine))
    finder = _FINDER.format(site=site, module=module)
    machine.shell.copy_into({"_tffarm_wheel.py": finder, "tffarm_wheel.pth": "import _tffarm_wheel\n"}, site)

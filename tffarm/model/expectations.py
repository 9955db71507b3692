"""Reading from a project's Python files where they expect to find shared libraries. Nothing of theirs is run."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY, known_library
from tffarm.model.artifact_names import is_artifact_name
from tffarm.model.wheels.compatibility import abi_tag
from tffarm.platforms import MACOS, Platform
from tffarm.sources.project_tests import is_test_file
from tffarm.sources.tree import SourceTree

_MAX_FILE_BYTES = 1 << 20
_MAX_STEPS = 200
_TOP = "/\0top"
"""Stands for the top of the tree in the value of `__file__`."""
_NAMES_A_LIBRARY = re.compile(rb"\.so|SUFFIX|_suffix|get_config_var")
_LOADERS = ("load_op_library", "load_library")
_SAME_PATH = ("abspath", "realpath", "normpath", "resolve", "absolute", "as_posix", "fspath", "str")
_JOINED = ("join", "joinpath", "Path")
# TensorFlow's `resource_loader`, `pkg_resources` and `importlib.resources` all start from the caller's folder.
_BESIDE_THE_FILE = ("get_data_files_path", "get_path_to_datafile", "resource_filename", "files")


@dataclass(frozen=True, order=True)
class Expectation:
    """A path in the tree at which a Python file looks for a library."""

    path: str
    file: str
    is_for_ops: bool
    """Whether that file loads op libraries, so that it would take one whatever its name."""


def extension_suffix(python: str, platform: Platform) -> str:
    """Return the end of an extension module's file name, which is `EXT_SUFFIX` in `sysconfig`."""
    system = "darwin" if platform.system is MACOS else f"{platform.traits.machine}-linux-gnu"
    return f".cpython-{abi_tag(python).removeprefix('cp')}-{system}.so"


def find_expectations(tree: SourceTree, suffix: str = ".so") -> list[Expectation]:
    """`suffix` is that of extension modules in the Python that will run the files."""
    found = set()
    for file in tree.files():
        is_script = file.endswith(".py") and file != "setup.py" and tree.size_of(file) <= _MAX_FILE_BYTES
        if is_script and _NAMES_A_LIBRARY.search(text := tree.read(file)) and (module := _parse(text)):
            is_for_ops = any(name.encode() in text for name in _LOADERS)
            for value in _Paths(module, file, suffix).libraries():
                found |= {Expectation(path, file, is_for_ops) for path in _in_tree(tree, file, value)}
    return sorted(found)


def expected_op_libraries(tree: SourceTree) -> list[Expectation]:
    """Return one expectation for each op library that the project loads outside its tests: the deepest of its name."""
    wanted = (one for one in find_expectations(tree) if one.is_for_ops and not is_test_file(one.file))
    deepest_last = sorted(wanted, key=lambda one: one.path.count("/"))
    return sorted({posixpath.basename(one.path): one for one in deepest_last}.values())


def _parse(text: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _in_tree(tree: SourceTree, file: str, value: str) -> Iterator[str]:
    """Yield the paths that a value can mean. A relative one starts at the top, or at a folder of the file's."""
    name = posixpath.basename(value)
    if TENSORFLOW_LIBRARY.match(name) or known_library(name):
        return
    if value.startswith(f"{_TOP}/"):
        paths = [posixpath.normpath(value.removeprefix(_TOP).lstrip("/"))]
    else:
        parts = file.split("/")
        nearest_first = [posixpath.normpath("/".join([*parts[:count], value])) for count in reversed(range(len(parts)))]
        possible = (path for path in nearest_first if tree.has_folder_inside(posixpath.dirname(path)))
        paths = [next(possible, nearest_first[-1]), nearest_first[-1]]
    yield from filter(is_artifact_name, paths)


class _Paths:
    """Evaluates the expressions by which Python code usually spells a path."""

    def __init__(self, module: ast.Module, file: str, suffix: str) -> None:
        self._module = module
        self._suffix = suffix
        self._file = f"{_TOP}/{file}"
        self._steps = 0
        self._variables = {
            target.id: node.value
            for node in ast.walk(module)
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
            if isinstance(target, ast.Name)
        }

    def libraries(self) -> list[str]:
        """Return the paths that end in `.so`. A bare name does not count where a whole path is made of it."""
        values, waiting = [], list[ast.AST]([self._module])
        while waiting:
            node, self._steps = waiting.pop(), 0
            value = self._evaluate(node)
            if value and value.endswith(".so"):
                if value not in (".so", self._suffix):
                    values.append(value)
            else:
                waiting += ast.iter_child_nodes(node)
        anchored = {posixpath.basename(value) for value in values if value.startswith(_TOP)}
        return [value for value in values if value.startswith(_TOP) or posixpath.basename(value) not in anchored]

    def _evaluate(self, node: ast.AST) -> str | None:
        self._steps += 1
        match node if self._steps < _MAX_STEPS else None:
            case ast.Constant(value=str() as text):
                return text
            case ast.Name(id="__file__"):
                return self._file
            case ast.Name(id=name) if name in self._variables:
                return self._evaluate(self._variables[name])
            case (
                ast.Call(args=[ast.Constant(value="EXT_SUFFIX" | "SO")])
                | ast.Call(ast.Name(id="get_ext_suffix") | ast.Attribute(attr="get_ext_suffix"), [])
                | ast.Subscript(
                    ast.Name(id="EXTENSION_SUFFIXES") | ast.Attribute(attr="EXTENSION_SUFFIXES"), ast.Constant(0)
                )
            ):
                return self._suffix
            case ast.FormattedValue(value=value):
                return self._evaluate(value)
            case ast.JoinedStr(values=parts):
                return self._concatenate(*parts)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._concatenate(left, right)
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return self._join(left, right)
            case ast.Attribute(value=path, attr="parent"):
                return self._ancestor(path)
            case ast.Subscript(ast.Attribute(value=path, attr="parents"), ast.Constant(value=int() as level)):
                return self._ancestor(path, level + 1)
            case ast.Subscript(ast.Call(ast.Attribute(attr="split"), [path]), ast.Constant(value=0)):
                return self._ancestor(path)
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return self._call(name, arguments)
            case ast.Call(func=ast.Attribute(value=owner, attr=name), args=arguments):
                is_method = name in ("with_name", "joinpath") or not arguments
                return self._call(name, [owner, *arguments] if is_method else arguments)
        return None

    def _call(self, name: str, arguments: list[ast.expr]) -> str | None:
        if name in _BESIDE_THE_FILE:
            names = arguments[-1:] if name in ("get_path_to_datafile", "resource_filename") else []
            return self._join(ast.Constant(posixpath.dirname(self._file)), *names)
        if name in _JOINED and arguments:
            return self._join(*arguments)
        match name, arguments:
            case "dirname", [path]:
                return self._ancestor(path)
            case "with_name", [path, other]:
                return self._join(ast.Attribute(path, "parent"), other)
            case _, [path] if name in _SAME_PATH:
                return self._evaluate(path)
        return None

    def _ancestor(self, node: ast.AST, levels: int = 1) -> str | None:
        path = self._evaluate(node)
        return path and posixpath.normpath(path + "/.." * min(levels, _MAX_STEPS))

    def _join(self, first: ast.AST, *others: ast.AST) -> str | None:
        return self._concatenate(first, *(part for other in others for part in (ast.Constant("/"), other)))

    def _concatenate(self, *nodes: ast.AST) -> str | None:
        values = [value for value in map(self._evaluate, nodes) if value is not None]
        return "".join(values) if len(values) == len(nodes) else None

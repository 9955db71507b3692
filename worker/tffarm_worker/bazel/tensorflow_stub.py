"""A stub of `@org_tensorflow`, for a WORKSPACE that downloads TensorFlow's source only to call its set-up macros."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from tffarm.farm.planning.bazel import is_starlark, starlark_of
from tffarm.sources.tree import SourceTree

NAME = "org_tensorflow"

_LOAD = re.compile(r"""(?m)^load\(\s*["']([^"'\n]+)["']([^()]*)\)""")
_SYMBOL = re.compile(r"""["']([A-Za-z]\w*)["']""")
_ITS_FILE = re.compile(rf"@{NAME}//((?:\w[\w.-]*/?)*+):(\w[\w.-]*\.bzl)")
_OWN_FILE = re.compile(r"(?:(?:@[\w.-]*)?//(?P<package>[^:]*):|:?)(?P<file>[^:@]+)")


def tensorflow_stub(tree: SourceTree, workspace_file: str) -> dict[str, str]:
    """Return by path the files that only WORKSPACE and its own macros load, in which each macro does nothing."""
    readers, symbols = _follow_loads(tree, [workspace_file])
    if symbols:
        # A target must never get a macro that does nothing.
        others = [path for path in tree.files() if is_starlark(path) and path not in readers]
        for label in _follow_loads(tree, others)[1]:
            symbols.pop(label, None)
    return {
        posixpath.join(NAME, *match.groups()): "".join(
            f"def {name}(*args, **kwargs):\n    pass\n" for name in sorted(names)
        )
        for label, names in symbols.items()
        if (match := _ITS_FILE.fullmatch(label))
    }


def _follow_loads(tree: SourceTree, paths: Sequence[str]) -> tuple[set[str], dict[str, set[str]]]:
    """Return these files with all of the tree's that they load, and by label what those load of TensorFlow's."""
    waiting, readers = list(paths), set(paths)
    symbols: dict[str, set[str]] = {}
    for reader in waiting:
        for label, names in _loads(tree, reader):
            if _ITS_FILE.fullmatch(label):
                symbols.setdefault(label, set()).update(names)
            elif (path := _own_path(label, reader)) and path not in readers:
                readers.add(path)
                waiting.append(path)
    return readers, symbols


def _loads(tree: SourceTree, path: str) -> Iterator[tuple[str, list[str]]]:
    for label, rest in _LOAD.findall(starlark_of(tree, path)):
        yield label, _SYMBOL.findall(rest)


def _own_path(label: str, reader: str) -> str | None:
    match = _OWN_FILE.fullmatch(label)
    if not match:
        return None
    return posixpath.join(posixpath.dirname(reader) if match["package"] is None else match["package"], match["file"])

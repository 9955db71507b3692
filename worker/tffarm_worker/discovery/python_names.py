"""Dividing a tree's ops among the libraries that its Python loads, where that loads several."""

import re
from collections.abc import Sequence
from functools import cache

from tffarm.model.expectations import Expectation, expected_op_libraries
from tffarm.sources.tree import SourceTree
from tffarm_worker.discovery.nearness import distance, name_distance
from tffarm_worker.discovery.partition import FileSet
from tffarm_worker.discovery.roles import Role


def as_python_expects(tree: SourceTree, groups: Sequence[FileSet]) -> dict[str, FileSet] | None:
    """Return the libraries by their names, or None if the groups that go together cannot be one library.

    Each group goes to the library whose Python file calls its ops, and otherwise to the nearest.
    """

    @cache
    def attributes(file: str) -> set[str]:
        return {name.replace(b"_", b"").decode().lower() for name in re.findall(rb"\.(\w+)", tree.read(file))}

    def rank(group: FileSet, wanted: Expectation) -> tuple[object, ...]:
        registrars = [file for file in group.files.values() if file.role is Role.REGISTRAR]
        is_called = any(op.replace("_", "").lower() in attributes(wanted.file) for one in registrars for op in one.ops)
        nearness = min((distance(one.path, wanted.path), name_distance(one.path, wanted.path)) for one in registrars)
        return not is_called, nearness

    expectations, libraries = expected_op_libraries(tree), dict[str, FileSet]()
    for group in groups:
        nearest = min(expectations, key=lambda wanted: rank(group, wanted))
        library = libraries.setdefault(nearest.path.removesuffix(".so"), FileSet())
        if library.clash(group.files.values()):
            return None
        library.extend(group.files.values())
    return libraries

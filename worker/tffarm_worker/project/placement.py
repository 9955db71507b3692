"""Choosing the paths in a project's tree at which its libraries are put, for its tests and for its wheel."""

import posixpath
import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from tffarm.model.artifact_names import is_artifact_name
from tffarm.model.expectations import Expectation
from tffarm.model.wheels.libraries import is_op_library
from tffarm.sources.tree import SourceTree
from tffarm_worker.context.build import OutputFile
from tffarm_worker.packaging.tree_paths import tree_paths
from tffarm_worker.verify.binaries import artifacts_loaded_by

Placement = dict[str, OutputFile]
"""The artifact to put at each path."""


def place_in_tree(outputs: Sequence[OutputFile], expectations: Sequence[Expectation]) -> Placement:
    """Put each artifact at its own path, and wherever else the project's Python looks for it."""
    return with_dependencies(expected_libraries(outputs, expectations) | _at_own_paths(outputs), outputs)


def without_shadows(placement: Placement, tree: SourceTree, expectations: Sequence[Expectation]) -> Placement:
    """Leave out each spare copy of a library that Python would import in place of the module of that name."""
    expected = {one.path for one in expectations}
    elsewhere = {output.name for path, output in placement.items() if path in expected}

    def is_shadow(path: str) -> bool:
        stem = path.removesuffix(".so")
        return tree.has_file(f"{stem}.py") or tree.has_folder(stem) or stem in sys.stdlib_module_names

    return {
        path: output
        for path, output in placement.items()
        if path in expected or output.name not in elsewhere or not is_shadow(path)
    }


def expected_libraries(outputs: Sequence[OutputFile], expectations: Sequence[Expectation]) -> Placement:
    """Return the artifact that is meant by each expected path: by its path, its file name, or the likeness of that.

    The name of a library that the farm found may be none that the project knows. If only one op library is left over,
    and only one name, those are taken for each other.
    """
    artifacts = [output for output in outputs if output.link_check]
    by_path = _at_own_paths(outputs)
    placed = {one.path: by_path[one.path] for one in expectations if one.path in by_path}
    for likeness in (posixpath.basename, _stem, lambda path: ""):
        paths = {one.path for one in expectations if one.is_for_ops or likeness is posixpath.basename} - placed.keys()
        spare = artifacts if likeness is posixpath.basename else _op_libraries_besides(artifacts, placed.values())
        for path in sorted(paths):
            alike = [output for output in spare if likeness(output.name) == likeness(path)]
            names = {posixpath.basename(other) for other in paths if likeness(other) == likeness(path)}
            if len(alike) == len(names) == 1:
                placed[path] = alike[0]
    return placed


def with_dependencies(libraries: Mapping[str, OutputFile], outputs: Sequence[OutputFile]) -> Placement:
    """Add the artifacts that each library loads, where its run path leads from its new place."""
    by_name = {output.name: output for output in outputs}
    dependencies = {}
    for path, library in libraries.items():
        assert library.link_check
        for name in artifacts_loaded_by(library.link_check) & by_name.keys():
            step = posixpath.relpath(f"/{name}", f"/{posixpath.dirname(library.name)}")
            dependencies[posixpath.normpath(posixpath.join(posixpath.dirname(path), step))] = by_name[name]
    return {path: output for path, output in dependencies.items() if is_artifact_name(path)} | dict(libraries)


def op_libraries(outputs: Iterable[OutputFile]) -> list[OutputFile]:
    return [output for output in outputs if output.link_check and is_op_library(output.name, output.link_check)]


def _at_own_paths(outputs: Sequence[OutputFile]) -> Placement:
    paths = tree_paths(outputs)
    return {paths[output.name]: output for output in outputs if output.link_check}


def _op_libraries_besides(outputs: Iterable[OutputFile], placed: Iterable[OutputFile]) -> list[OutputFile]:
    taken = {output.name for output in placed}
    return [output for output in op_libraries(outputs) if output.name not in taken]


def _stem(path: str) -> str:
    """Return what `_warp_ops.so`, `libwarp.so` and `warp_op.so` have in common."""
    return re.sub(r"^(lib)?_*|(_(ops?|kernels?|lib))*(\.cpython-[^.]+)?\.so$", "", posixpath.basename(path).lower())

"""Reading a request that has sources. Its `patches` are applied first, so that everything else sees their result."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.farm.planning.patterns import relative
from tffarm.model.request import BuildRequest, InlinePatch, parse_patches, parse_request
from tffarm.sources.file_names import PROJECT_FILE
from tffarm.sources.patches import MAX_FILE_BYTES, Patcher
from tffarm.sources.tree import SourceTree

_INLINE_PATCHES = ".tffarm-patches"


def patch_and_parse(fields: Mapping[str, Any], tree: SourceTree, max_project_bytes: int) -> BuildRequest:
    """Apply the request's patches to the tree, and validate the request with the tffarm.toml that the tree then has."""
    patches = parse_patches(fields, _project_file(tree, max_project_bytes))
    patcher = Patcher(tree)
    for patch in patches:
        if isinstance(patch, InlinePatch):
            patcher.apply(patch.name, patch.content)
        else:
            patcher.apply(patch, tree.read(_require_file(tree, patch), MAX_FILE_BYTES + 1))
    # A patch cannot ask for other patches.
    applied = {"patches": patches} if patches else {}
    return parse_request({**fields, **applied}, _project_file(tree, max_project_bytes))


def with_tensorflow_patches(request: BuildRequest, tree: SourceTree) -> BuildRequest:
    """Move the `patches` of a source build to `from_source.patches`, which the worker applies to TensorFlow's tree."""
    if not (request.from_source and request.patches):
        return request
    paths = [*request.from_source.patches, *_as_files(request.patches, tree)]
    return request.model_copy(
        update={"patches": None, "from_source": request.from_source.model_copy(update={"patches": paths})}
    )


def _as_files(patches: Sequence[str | InlinePatch], tree: SourceTree) -> list[str]:
    paths = []
    for number, patch in enumerate(patches, 1):
        if isinstance(patch, InlinePatch):
            path, content = f"{_INLINE_PATCHES}/{number}/{patch.name.rpartition('/')[2]}", patch.content
            tree.add_file(path, io.BytesIO(content), len(content))
            tree.validate()
        paths.append(_require_file(tree, path if isinstance(patch, InlinePatch) else patch))
    return paths


def _require_file(tree: SourceTree, path: str) -> str:
    if not tree.has_file_inside(relative(path)):
        raise InvalidInputError(
            f"`patches` has {path!r}, which is not a file of the sources. --patch takes a file from anywhere."
        )
    return relative(path)


def _project_file(tree: SourceTree, limit: int) -> bytes | None:
    if not tree.has_file(PROJECT_FILE):
        return None
    if tree.size_of(PROJECT_FILE) > limit:
        raise TooLargeError(f"{PROJECT_FILE} passes the limit of {limit:,} bytes (TFFARM_MAX_TEXT_SIZE).")
    return tree.read(PROJECT_FILE)

"""Applying a patch to files in memory."""

import io
from contextlib import closing

from tffarm.sources.patches import Patcher
from tffarm.sources.tree import SourceTree, TreeLimits


def patched(files, patch, links=None, **options):
    """Return the files, given as bytes by path, after the patch."""
    with closing(SourceTree(TreeLimits(unpacked_bytes=1 << 30, files=1000))) as tree:
        for path, content in files.items():
            tree.add_file(path, io.BytesIO(content), len(content))
        for path, target in (links or {}).items():
            tree.add_link(path, target)
        Patcher(tree, **options).apply("fix.patch", patch)
        return {path: tree.read(path) for path in tree.files()}

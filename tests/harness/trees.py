"""Source trees in memory."""

from contextlib import closing, contextmanager

from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline


@contextmanager
def tree_of(files):
    with closing(SourceTree(TreeLimits(unpacked_bytes=10**8, files=10**5))) as tree:
        read_inline(files, tree)
        yield tree

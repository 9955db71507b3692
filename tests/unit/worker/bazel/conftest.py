from contextlib import ExitStack, closing

import pytest

from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline


@pytest.fixture
def tree_of():
    with ExitStack() as stack:

        def make(files):
            tree = stack.enter_context(closing(SourceTree(TreeLimits(unpacked_bytes=1 << 20, files=100))))
            read_inline(files, tree)
            return tree

        yield make

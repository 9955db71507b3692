from contextlib import closing

import pytest

from tffarm.farm.planning.libraries import LibraryPlanner, whole_library
from tffarm.platforms import Platform
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline
from tffarm_worker.discovery.survey import Survey


@pytest.fixture
def tree():
    with closing(SourceTree(TreeLimits(unpacked_bytes=10**8, files=10**5))) as empty:
        yield empty


@pytest.fixture
def survey(tree):
    """Return a function that surveys some files, for a toolchain whose only header is time.h."""

    def of(files, has_cuda=False, has_openmp=True):
        read_inline(files, tree)
        planner = LibraryPlanner(tree=tree, platform=Platform.LINUX_X86_64, cuda=None, cudnn="", solve=None)
        (whole,) = planner.plan([whole_library(tree)])
        return Survey(tree, whole, lambda names: {"time.h"}, has_cuda=has_cuda, has_openmp=has_openmp)

    return of

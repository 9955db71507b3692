import io
import itertools

import pytest

from tffarm.errors import TooLargeError
from tffarm.sources.tree import SourceTree, TreeLimits


def tree_of(files, links=None, most=1000):
    tree = SourceTree(TreeLimits(unpacked_bytes=10**6, files=most))
    for name in files:
        tree.add_file(name, io.BytesIO(), 0)
    for name, target in (links or {}).items():
        tree.add_link(name, target)
    tree.validate()
    return tree


def test_files_are_seen_through_a_linked_folder_and_listed_once_without_it():
    tree = tree_of(["a.cc", "vendor/k/b.cc", "vendor/k/deep/c.cc"], {"kernels": "vendor/k", "gone": "nothing"})

    assert tree.files_under("kernels") == ["kernels/b.cc", "kernels/deep/c.cc"]
    assert tree.files_under("") == ["a.cc", *tree.files_under("kernels"), "vendor/k/b.cc", "vendor/k/deep/c.cc"]
    assert tree.files() == ["a.cc", "vendor/k/b.cc", "vendor/k/deep/c.cc"]
    assert tree.names_in("kernels") == ["b.cc", "deep"]
    assert [tree.has_folder(path) for path in ("", "kernels/deep", "gone", "a.cc")] == [True, True, False, False]


def test_a_link_to_a_folder_around_itself_is_entered_only_by_name():
    tree = tree_of(["src/a.cc", "x/x.cc", "y/y.cc"], {"include/project": "..", "x/y": "../y", "y/x": "../x"})

    assert tree.files_under("include/project/src") == ["include/project/src/a.cc"]
    assert tree.files_under("") == ["src/a.cc", "x/x.cc", "x/y/y.cc", "y/x/x.cc", "y/y.cc"]


def test_links_cannot_multiply_the_paths_without_limit():
    tree = tree_of([f"real/{n}" for n in range(50)], {f"link{n}": "real" for n in range(50)}, most=100)

    with pytest.raises(TooLargeError, match="more than 1,000 paths"):
        tree.files_under("")


def test_a_lookup_does_not_go_through_the_other_files():
    passes = itertools.count()

    class Counted(dict):
        def __iter__(self):
            next(passes)
            return super().__iter__()

    tree = tree_of([f"{n}/a.cc" for n in range(100)])
    tree._entries = Counted(tree._entries)

    assert all(tree.has_folder(str(n)) and tree.files_under(str(n)) == [f"{n}/a.cc"] for n in range(100))
    assert next(passes) == 0

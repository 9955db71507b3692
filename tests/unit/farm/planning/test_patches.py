from contextlib import closing

import pytest

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.patches import patch_and_parse, with_tensorflow_patches
from tffarm.model.request import InlinePatch
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline


def replacing(path, old, new):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


@pytest.fixture
def tree():
    files = {"op.c": "1\n", "fixes/first.patch": replacing("op.c", 1, 2)}
    files["tffarm.toml"] = 'tensorflow = 2.19\npatches = ["./fixes/first.patch"]\n'
    with closing(SourceTree(TreeLimits(unpacked_bytes=1 << 20, files=100))) as tree:
        read_inline(files, tree)
        yield tree


def test_the_project_file_names_patches(tree):
    patch_and_parse({"tensorflow": "2.19"}, tree, 1000)
    assert tree.read("op.c") == b"2\n"


def test_patches_apply_in_order_and_may_mend_the_project_file(tree):
    latin = InlinePatch.of("latin.patch", replacing("op.c", 2, "é").encode("latin-1")).model_dump(exclude_none=True)
    mend = {"name": "mend.patch", "text": replacing("tffarm.toml", "tensorflow = 2.19", 'tensorflow = "2.20"')}

    request = patch_and_parse({"patches": ["fixes/first.patch", latin, mend]}, tree, 1000)

    assert tree.read("op.c") == b"\xe9\n"
    assert request.record == {"tensorflow": "2.20", "patches": ["fixes/first.patch", "latin.patch", "mend.patch"]}


def test_the_patches_of_a_source_build_are_left_for_tensorflows_tree(tree):
    fields = {"tensorflow": "2.19", "from_source": {"patches": ["fixes/first.patch"]}}

    request = patch_and_parse(fields | {"patches": [{"name": "b.patch", "text": "B"}]}, tree, 1000)
    moved = with_tensorflow_patches(request, tree)

    assert [tree.read(path)[:5] for path in moved.from_source.patches] == [b"--- a", b"B"]
    assert (moved.patches, tree.read("op.c")) == (None, b"1\n")


@pytest.mark.parametrize(
    ("patches", "reason"),
    [
        (["../fix.patch"], "not a file of the sources"),
        ("fix.patch", "`patches`: Input should be a valid list"),
        ([{"name": "x"}], "give either `text` or `base64`"),
        ([{"name": "x", "base64": "A"}], "is damaged"),
    ],
)
def test_an_entry_that_is_no_patch_is_refused(tree, patches, reason):
    with pytest.raises(InvalidInputError, match=reason):
        patch_and_parse({"patches": patches}, tree, 1000)

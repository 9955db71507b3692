import io
from contextlib import closing, suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops import link_to, tar_of, zip_of
from tffarm.errors import InvalidInputError
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_archive

NAMES = st.text("abé _-", min_size=1, max_size=6)
TREES = st.dictionaries(
    st.builds("{}/{}.cc".format, NAMES, NAMES) | NAMES.map("{}.h".format), st.binary(max_size=600), min_size=1
)
QUICK = settings(derandomize=True, max_examples=150, deadline=None)


def read(archive, fields=None):
    with closing(SourceTree(TreeLimits(unpacked_bytes=10**6, files=1000))) as tree:
        read_archive(archive, tree, fields or {})
        return {path: tree.read(path) for path in tree.files()}, b"".join(tree.tar_chunks())


@QUICK
@given(TREES)
def test_every_format_and_order_gives_the_same_tree(files):
    enclosed = {f"top/{name}": content for name, content in files.items()}

    trees = [read(tar_of(enclosed)), read(zip_of(enclosed)), read(tar_of(dict(reversed(enclosed.items())), "w:gz", 99))]

    assert trees[0] == trees[1] == trees[2]
    assert trees[0][0] == files


@QUICK
@given(st.sampled_from(["w", "w:gz", "zip"]), st.integers(0, 1100), st.binary(max_size=8), st.booleans())
def test_a_damaged_archive_is_read_or_refused_and_nothing_else(kind, position, damage, is_cut):
    files = {"a.cc": "a" * 100, "b/c.h": "c"}
    data = (zip_of(files) if kind == "zip" else tar_of(files, kind)).read()
    position %= len(data)

    with suppress(InvalidInputError):
        found, _ = read(io.BytesIO(data[:position] + damage + (b"" if is_cut else data[position + len(damage) :])))
        assert not is_cut or len(found) == len(files)


def test_an_enclosing_folder_stays_if_the_sources_or_the_request_name_it():
    assert [*read(tar_of({"ops/a.cc": "", "ops/a.h": ""}))[0]] == ["a.cc", "a.h"]
    assert [*read(tar_of({"ops/a.cc": '#include "ops/a.h"', "ops/a.h": ""}))[0]] == ["ops/a.cc", "ops/a.h"]
    assert [*read(tar_of({"ops/a.cc": ""}), {"libraries": [{"srcs": ["ops/*.cc"]}]})[0]] == ["ops/a.cc"]


def test_an_inward_link_is_kept():
    assert read(tar_of({"lib/a.so.1": "x", "a.so": link_to("lib/a.so.1")}))[0] == {"a.so": b"x", "lib/a.so.1": b"x"}

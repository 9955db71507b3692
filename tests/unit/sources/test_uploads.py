import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.ops import link_to, tar_of, zip_of
from tffarm.disk.backports import zstd
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_archive

NAMES = st.text("abé _-", min_size=1, max_size=6)
TREES = st.dictionaries(
    st.builds("{}/{}.cc".format, NAMES, NAMES) | NAMES.map("{}.h".format), st.binary(max_size=600), min_size=1
)
QUICK = settings(derandomize=True, max_examples=150, deadline=None)
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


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
@given(st.sampled_from(["tar", "zip", *COMPRESSORS]), st.integers(0, 1100), st.binary(max_size=8), st.booleans())
def test_a_damaged_archive_is_read_or_refused_and_nothing_else(kind, position, damage, is_cut):
    files = {"a.cc": "a" * 100, "b/c.h": "c"}
    data = COMPRESSORS.get(kind, bytes)((zip_of(files) if kind == "zip" else tar_of(files)).read())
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


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_a_compressed_tar_gives_the_same_tree_in_one_stream_or_several(compress):
    files = {"BZh91AY&SY.cc": "a" * 3000, "b/c.h": "c"}
    tar = tar_of(files).read()

    assert read(io.BytesIO(compress(tar))) == read(io.BytesIO(tar)) == read(zip_of(files))
    assert read(io.BytesIO(compress(tar[:700]) + compress(tar[700:]))) == read(zip_of(files))


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_the_limits_hold_for_every_compression(compress):
    long_headers = {f"{n}": {"pax_headers": {"comment": "x" * 10**6}} for n in range(24)}
    for files, cause in [
        ({"a.cc": bytes(10**6 + 1)}, "limit of 1,000,000 bytes"),
        ({"a.cc": {"pax_headers": {"comment": "x" * 3_000_000}}}, "A header in the archive"),
        (long_headers, "With its headers"),
    ]:
        with pytest.raises(TooLargeError, match=cause):
            read(io.BytesIO(compress(tar_of(files).read())))


def test_an_archive_does_not_get_all_the_memory_that_it_asks_for():
    tar = tar_of({"a.cc": ""}).read()
    stream = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    greedy = [
        lzma.compress(tar, filters=[{"id": lzma.FILTER_LZMA2, "dict_size": 192 << 20, "mf": lzma.MF_HC3}]),
        stream.compress(tar) + stream.flush(),
    ]
    for archive in greedy:
        with pytest.raises(InvalidInputError, match=r"(?i)memory"):
            read(io.BytesIO(archive))
    with zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.cc", "")
    with pytest.raises(InvalidInputError, match="not compressed with Deflate"):
        read(io.BytesIO(zipped.getvalue()))


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"7z\xbc\xaf\x27\x1c\0\4", "a 7z archive"),
        (b"Rar!\x1a\x07\1\0", "a RAR archive"),
        (lzma.compress(bytes(tarfile.RECORDSIZE), lzma.FORMAT_ALONE), "LZMA"),
        *((compress(b"int x;"), "one compressed file, with no tar inside") for compress in COMPRESSORS.values()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_named(data, name):
    with pytest.raises(InvalidInputError, match=name):
        read(io.BytesIO(data))

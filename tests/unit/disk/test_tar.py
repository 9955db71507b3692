import io
import tarfile

import pytest

from tffarm.disk.tar import Folder, Link, Member, Stream, tar_chunks, write_tar

LONG_NAME = "déjà/" * 40 + "vu.cc"


def test_every_kind_of_member_is_read_back(tmp_path):
    (tmp_path / "file").write_bytes(b"\0" * 513)
    members = [
        Member("work", Folder(), 0o1777, owner=65534),
        Member(LONG_NAME, "é"),
        Member("empty", ""),
        Member("program", tmp_path / "file", 0o755),
        Member("stream", Stream(3, [b"a", b"bc"])),
        Member("link", Link(LONG_NAME)),
    ]
    with tarfile.open(fileobj=io.BytesIO(b"".join(tar_chunks(members))), encoding="utf-8") as tar:
        contents = {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
        folder, program, link = map(tar.getmember, ["work", "program", "link"])

    assert contents == {LONG_NAME: "é".encode(), "empty": b"", "program": bytes(513), "stream": b"abc"}
    assert (folder.isdir(), folder.mode, folder.uid, folder.gid) == (True, 0o1777, 65534, 65534)
    assert (program.mode, program.mtime, program.uid) == (0o755, 0, 0)
    assert (link.issym(), link.linkname) == (True, LONG_NAME)


@pytest.mark.parametrize("size", [0, 1, 512, 8704, (1 << 20) - 1536, 3 << 20])
def test_a_written_tar_has_the_bytes_that_the_standard_library_writes(size):
    ours, theirs = io.BytesIO(), io.BytesIO()
    write_tar([Member(LONG_NAME, "x" * size)], ours)
    with tarfile.open(fileobj=theirs, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar:
        header = tarfile.TarInfo(LONG_NAME)
        header.size = size
        tar.addfile(header, io.BytesIO(b"x" * size))
    assert ours.getvalue() == theirs.getvalue()


def test_a_file_that_grows_while_it_is_read_is_cut_at_the_size_in_its_header(tmp_path):
    (tmp_path / "log").write_text("first")
    chunks = tar_chunks([Member("log", tmp_path / "log"), Member("next", "second")])
    header = next(chunks)
    (tmp_path / "log").write_text("first, and much more" * 100)
    with tarfile.open(fileobj=io.BytesIO(header + b"".join(chunks))) as tar:
        assert [tar.extractfile(member).read() for member in tar] == [b"first", b"second"]


def test_a_file_that_shrinks_while_it_is_read_is_named(tmp_path):
    (tmp_path / "log").write_text("first")
    chunks = tar_chunks([Member("log", tmp_path / "log")])
    next(chunks)
    (tmp_path / "log").write_text("")
    with pytest.raises(OSError, match=r"became shorter.*log"):
        list(chunks)

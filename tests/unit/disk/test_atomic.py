import os

import pytest

from tffarm.disk.atomic import replace_text, replacing, staged


def test_the_old_file_stands_until_the_new_one_is_whole(tmp_path):
    replace_text(tmp_path / "new/file", "old")
    with replacing(tmp_path / "new/file") as partial:
        partial.write_text("new")
        assert (tmp_path / "new/file").read_text() == "old"
    assert [path.read_text() for path in (tmp_path / "new").iterdir()] == ["new"]


@pytest.mark.parametrize(
    "make", [lambda path: path.touch(), lambda path: (path / "inner").mkdir(parents=True)], ids=["file", "folder"]
)
def test_an_interrupted_write_leaves_nothing(tmp_path, make):
    def write():
        with replacing(tmp_path / "entry") as partial:
            make(partial)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert not list(tmp_path.iterdir())


def test_discarding_a_link_leaves_the_folder_that_it_leads_to(tmp_path):
    replace_text(tmp_path / "kept/file", "text")
    with staged(tmp_path) as partial:
        partial.path.symlink_to("kept")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "kept"]


def test_a_named_writer_removes_what_a_killed_one_left(tmp_path):
    with staged(tmp_path, "entry") as killed:
        pass
    (killed.path / "half").mkdir(parents=True)
    with replacing(tmp_path / "entry", "entry") as partial:
        partial.mkdir()
    assert [path.name for path in tmp_path.rglob("*")] == ["entry"]


def test_a_private_file_replaces_a_public_one_and_stays_private(tmp_path):
    (tmp_path / "token").write_text("old")
    before = os.umask(0)
    try:
        replace_text(tmp_path / "token", "secret", mode=0o600)
    finally:
        os.umask(before)
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600

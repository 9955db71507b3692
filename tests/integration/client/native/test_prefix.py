import io
import os
import tarfile

import pytest

from tests.harness.farms import tffarm
from tffarm.client.prefix import RECEIPT, install
from tffarm.errors import InvalidInputError


@pytest.fixture
def archive(tmp_path):
    def make(files):
        with tarfile.open(tmp_path / "archive.tar.gz", "w:gz") as tar:
            for name, text in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        return tmp_path / "archive.tar.gz"

    return make


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "prefix/include").mkdir(parents=True)
    (tmp_path / "prefix/include/mine.h").write_text("mine")
    return tmp_path / "prefix"


def contents(folder):
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if name != RECEIPT}


def test_another_release_replaces_the_last_whole_and_leaves_other_files(archive, shared):
    install(archive({"include/both.h": "old", "include/gone/old.h": "old"}), shared)
    install(archive({"include/both.h": "new", "lib/new.so": "new"}), shared)
    assert contents(shared) == {"include/mine.h": "mine", "include/both.h": "new", "lib/new.so": "new"}
    assert not (shared / "include/gone").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("include/mine.h", r"already has include/mine\.h"),
        ("include/mine.h/below.h", r"already has include/mine\.h"),
        ("../outside", "cannot be unpacked"),
    ],
)
def test_an_archive_that_would_touch_other_files_changes_nothing(archive, shared, name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        install(archive({"include/first.h": "new", name: "new"}), shared)
    assert contents(shared) == {"include/mine.h": "mine"}


def test_a_prefix_that_is_a_file_is_refused(archive, shared):
    with pytest.raises(InvalidInputError, match="Cannot install into"):
        install(archive({"a": "a"}), shared / "include/mine.h")


def test_a_bare_library_cannot_be_installed(tmp_path):
    run = tffarm("get", "libtensorflow_framework.so", "--tensorflow=2.19.1", "--prefix", tmp_path)
    assert run.returncode == 2
    assert "one of the two archives" in run.stderr


@pytest.mark.parametrize("receipt_has_digests", [True, False])
def test_a_file_that_the_user_has_changed_is_neither_replaced_nor_removed(archive, shared, receipt_has_digests):
    install(archive({"include/a.h": "old", "include/b.h": "old"}), shared)
    if not receipt_has_digests:
        (shared / RECEIPT).write_text('["include/a.h", "include/b.h"]')
        os.utime(shared / RECEIPT, (1, 1))
    (shared / "include/a.h").write_text("patched")

    with pytest.raises(InvalidInputError, match=r"already has include/a\.h, "):
        install(archive({"include/a.h": "new", "include/b.h": "new"}), shared)
    assert contents(shared) == {"include/mine.h": "mine", "include/a.h": "patched", "include/b.h": "old"}
    install(archive({"include/b.h": "new"}), shared)
    assert contents(shared) == {"include/mine.h": "mine", "include/a.h": "patched", "include/b.h": "new"}

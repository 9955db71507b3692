import os

import pytest

from tffarm.farm.storage.folder import FolderBackend


def files(root):
    return [path for path in root.rglob("*") if path.is_file()]


def test_a_write_that_breaks_off_leaves_nothing(tmp_path):
    def chunks():
        yield b"half"
        raise KeyError

    with pytest.raises(KeyError):
        FolderBackend(tmp_path).write(chunks(), lambda blob: None)
    assert files(tmp_path) == []


def test_a_sweep_removes_a_dead_writers_file_and_not_a_live_ones(tmp_path):
    backend = FolderBackend(tmp_path)
    (tmp_path / "v1/partial/dead").write_bytes(b"half")

    def chunks():
        yield b"whole"
        for path in files(tmp_path):
            os.utime(path, (0, 0))
        backend.sweep()

    backend.write(chunks(), lambda blob: None)
    assert [path.read_bytes() for path in files(tmp_path)] == [b"whole"]

import shutil

import pytest

from tffarm.client.packing.project_file import archive_fields, folder_fields
from tffarm.client.packing.upload import DEFAULT_LIMITS


@pytest.mark.parametrize(("archive_format", "top"), [("zip", "ops"), ("gztar", ".")])
def test_an_archive_has_the_fields_of_its_folder_and_can_still_be_sent(tmp_path, archive_format, top):
    folder = tmp_path / "ops"
    folder.mkdir()
    (folder / "tffarm.toml").write_text('\ufefftensorflow = ["2.15", "2.19"]\r\n', "utf-8")
    made = shutil.make_archive(tmp_path / "made", archive_format, folder if top == "." else tmp_path, top)

    with (tmp_path / made).open("rb") as archive:
        assert archive_fields(archive, {}, DEFAULT_LIMITS) == folder_fields(folder) == {"tensorflow": ["2.15", "2.19"]}
        assert archive.tell() == 0


def test_a_broken_file_is_left_for_the_farm_to_refuse(tmp_path):
    (tmp_path / "tffarm.toml").write_text("tensorflow = [")

    assert folder_fields(tmp_path) == {}

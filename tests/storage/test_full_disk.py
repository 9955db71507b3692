import os
import shutil
import subprocess

import pytest

from tests.farms import serve
from tests.trust.orders import assert_whole, running
from tffarm.settings import MIB


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("only root can mount a small disk")
    yield disk
    subprocess.run(["umount", disk], check=True)


def test_a_full_disk_fails_cleanly_and_the_farm_goes_on(small_disk, tmp_path):
    large = running()
    large["sources"]["files"]["large.c"] = "char large[6 << 20] = {1};\n"
    with serve(tmp_path / "data", storage_url=small_disk.as_uri(), retry_seconds=0, max_attempts=1) as farm:
        before = farm.client.build(running())
        filler = small_disk / "filler"
        filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - 4 * MIB))

        failure = farm.client.build(large).failure
        assert (failure.kind, "disk is full" in failure.message) == ("infrastructure", True)
        assert farm.http.post("/v1/builds", json=running(" " * 5 * MIB)).status_code == 507
        assert list(small_disk.glob("v1/partial/*")) == []
        assert_whole(farm.client, before)

        filler.unlink()
        assert_whole(farm.client, farm.client.build(large))

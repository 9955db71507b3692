"""Farms on real file systems that are small, and full."""

import json
import os
from contextlib import contextmanager

import httpx
import pytest

from tests.harness.disks import fill, small_disk
from tests.harness.farms import serve, tffarm
from tests.harness.quick_builds import assert_whole, running
from tests.harness.servers import eventually
from tests.harness.stub_builds import artifact, build_of, claim, finished, new_plan, queue, report
from tests.integration.farm.db.test_wheel_index import wheel_plan
from tffarm.disk.file_cache import FileCache
from tffarm.disk.lru import trim
from tffarm.disk.space import Disk
from tffarm.errors import DiskFullError
from tffarm.farm import maintenance
from tffarm.farm.db.evictions import set_pinned
from tffarm.farm.db.metadata_cache import DatabaseMetadataCache
from tffarm.farm.db.submissions import join
from tffarm.farm.instance import open_farm
from tffarm.settings import MIB, Settings
from tffarm_api.server import listening, serving, url_of


@pytest.fixture
def disk(tmp_path):
    """A small disk, of which eviction keeps 4 MiB free and no blob takes the last MiB."""
    with small_disk(tmp_path / "disk", "size=40m") as folder:
        yield folder


@contextmanager
def opened(disk, **settings):
    farm = open_farm(Settings.model_construct(data_dir=disk / "data", **{"min_keep_seconds": 0} | settings))
    try:
        yield farm
    finally:
        farm.database.kw["bind"].dispose()


def store(farm, count, size=MIB):
    builds = [finished(farm, os.urandom(size)) for _ in range(count)]
    forget_journal(farm)
    return builds


def forget_journal(farm):
    """Empty SQLite's log, since SQLite would otherwise write into the space that the log already has."""
    with farm.database() as session:
        session.connection().exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def live(farm, builds):
    return [build for build in builds if not build_of(farm, build).evicted_at]


def test_old_builds_go_before_the_disk_fills_but_no_pin_and_no_wheel(disk):
    with opened(disk) as farm:
        wheel, pinned = finished(farm, os.urandom(MIB), wheel_plan("a")), *store(farm, 1)
        set_pinned(farm.database, pinned, pinned=True)
        others = store(farm, 10)
        fill(disk, leaving=MIB * 5 // 2)

        with maintenance.background_maintenance(farm):
            eventually(lambda: Disk.of(disk).free >= 4 * MIB, "the floor is free again")

        assert live(farm, [wheel, pinned, *others]) == [wheel, pinned, *others[2:]]


def test_a_farm_goes_on_storing_more_than_its_disk_holds(disk):
    with opened(disk) as farm:
        builds = [*store(farm, 45), *store(farm, 1, 20 * MIB)]
        kept = live(farm, builds)
        assert kept == builds[-len(kept) :]
        assert len(kept) > 10


@pytest.mark.parametrize("settings", [{"min_keep_seconds": 60}, {"min_free_size": 0}])
def test_nothing_goes_for_room_that_was_just_built_or_where_that_is_turned_off(disk, settings):
    with opened(disk, **settings) as farm:
        builds = store(farm, 12)
        fill(disk, leaving=2 * MIB)
        maintenance._Maintenance(farm).trim_the_store()
        with pytest.raises(DiskFullError):
            farm.blobs.put([bytes(2 * MIB)])
        assert live(farm, builds) == builds


@pytest.mark.parametrize(("count", "pins", "kept"), [(3, 0, 3), (12, 11, 12), (20, 0, 10)])
def test_a_program_that_keeps_filling_the_disk_does_not_empty_the_store(disk, count, pins, kept):
    with opened(disk) as farm:
        builds, keeper = store(farm, count), maintenance._Maintenance(farm)
        for build in builds[:pins]:
            set_pinned(farm.database, build, pinned=True)
        for _ in range(8):
            fill(disk)
            keeper._make_room_at = 0
            keeper.trim_the_store()
        assert live(farm, builds) == builds[-kept:]


@pytest.mark.parametrize("has_reserve", [True, False])
def test_hits_downloads_and_gc_work_when_sqlite_cannot_write(disk, has_reserve):
    with opened(disk) as farm, listening(farm, "127.0.0.1", 0) as listener, serving(farm, listener):
        url = url_of(listener)
        plan = new_plan()
        old, hit = *store(farm, 1, 3 * MIB), finished(farm, b"content", plan)
        forget_journal(farm)
        while not has_reserve and farm.reserve.release():
            pass
        fill(disk)

        refusal = httpx.put(f"{url}/v1/builds/{hit}/pin")
        assert (refusal.status_code, "disk is full" in refusal.text) == (507, True)
        DatabaseMetadataCache(farm.database).put("what 2.19 means", "{}")
        assert join(farm.database, plan, "ada").build_id == hit
        assert httpx.get(url + build_of(farm, hit).artifacts[0].url).content == b"content"
        readiness = httpx.get(f"{url}/readyz")
        assert (readiness.status_code, readiness.json()["full"]) == (503, ["database", "storage"])
        assert "failed  storage        Its disk is full." in tffarm("doctor", settings={"url": url}).stdout

        assert httpx.post(f"{url}/v1/storage/gc").json()["evicted"] == [old]
        assert httpx.get(f"{url}/readyz").status_code == 200
        queue(farm)
        assert claim(farm).succeed(report(), [artifact(farm, b"new")])


def test_gc_opens_a_stopped_farm_however_often_the_disk_is_filled_again(disk):
    with opened(disk) as farm:
        builds = store(farm, 3)
    for left in (2, 1, 0):
        fill(disk)
        run = tffarm("gc", "--data-dir", disk / "data", "--max-size", f"{left}MiB", "--json")
        assert run.returncode == 0, run.stderr
        assert (json.loads(run.stdout)["evicted"], run.stderr) == ([builds.pop(0)], "")
    fill(disk)
    assert "The disk is still full." in tffarm("gc", "--data-dir", disk / "data").stderr


def test_a_command_gets_its_hit_from_a_farm_that_starts_on_a_full_disk(disk, tmp_path):
    (tmp_path / "op").mkdir()
    (tmp_path / "op/op.c").write_text(running()["sources"]["files"]["op.c"])
    command = ["build", tmp_path / "op", "--tensorflow", "2.19.1", "--output", tmp_path / "out", "--json"]
    built = tffarm(*command, settings={"data_dir": disk / "data"})
    with opened(disk) as earlier:
        for _ in range(16):
            fill(disk)
            earlier.reserve.balance()
    fill(disk)
    again = tffarm(*command, settings={"data_dir": disk / "data"})
    assert again.returncode == 0, again.stderr
    assert (json.loads(again.stdout)["id"], json.loads(again.stdout)["cached"]) == (
        json.loads(built.stdout)["id"],
        True,
    )


def test_a_full_store_fails_builds_cleanly_and_the_farm_goes_on(disk, tmp_path):
    large = running()
    large["sources"]["files"]["large.c"] = "char large[6 << 20] = {1};\n"
    with serve(tmp_path / "data", storage_url=disk.as_uri(), retry_seconds=0, max_attempts=1) as farm:
        before = farm.client.build(running())
        fill(disk, leaving=4 * MIB)

        failure = farm.client.build(large).failure
        assert (failure.kind, "disk is full" in failure.message) == ("infrastructure", True)
        assert farm.http.post("/v1/builds", json=running(" " * 5 * MIB)).status_code == 507
        assert list(disk.glob("v1/partial/*")) == []
        assert_whole(farm.client, before)

        (disk / "filler").unlink()
        assert_whole(farm.client, farm.client.build(large))


def test_a_cache_whose_limit_is_larger_than_its_disk_does_not_fill_it(disk):
    cache = FileCache(disk / "cache", 1 << 40)
    for number in range(60):
        with cache.writing(str(number)) as file:
            file.write(bytes(MIB))
    assert Disk.of(disk).free >= 4 * MIB
    assert cache.touch("59")
    fill(disk)
    trim((disk / "cache").iterdir(), 1 << 40)
    assert Disk.of(disk).free == 4 * MIB

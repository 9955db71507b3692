import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from tests.harness.stub_builds import HOUR, artifact, build_of, claim, finished, new_plan, queue, report
from tests.integration.farm.db.test_wheel_index import wheel_plan
from tffarm.errors import ConflictError, UnavailableError
from tffarm.farm.db import ledger, records
from tffarm.farm.db.evictions import set_pinned
from tffarm.farm.db.submissions import cancel, join
from tffarm.farm.storage.eviction import collect
from tffarm.farm.storage.verification import verify


def gc(state, max_size, **options):
    return collect(state.database, state.blobs, max_size, **options)


def on_disk(state):
    return sorted(path.read_bytes() for path in state.settings.data_dir.glob("blobs/v1/sha256/*/*"))


def test_the_builds_used_longest_ago_go_first_and_a_hit_is_a_use(state):
    plan = new_plan()
    _, second, third, _ = (
        finished(state, b"aa", plan),
        finished(state, b"bb"),
        finished(state, b"cc"),
        finished(state, b"dd"),
    )
    join(state.database, plan, "ada")

    result = gc(state, 5)

    assert (result.evicted, result.freed_bytes, result.stored_bytes) == ([second, third], 4, 4)
    assert on_disk(state) == [b"aa", b"dd"]
    assert build_of(state, second).evicted_at


def test_a_dry_run_changes_nothing_and_says_what_the_real_one_does(state):
    for content in (b"aa", b"bbb", b"aa", b"c"):
        finished(state, content)
    dry = gc(state, 3, dry_run=True)
    assert on_disk(state) == [b"aa", b"bbb", b"c"]
    assert gc(state, 3) == dry.model_copy(update={"dry_run": False})
    assert on_disk(state) == [b"aa", b"c"]


def test_a_pinned_build_stays_until_it_is_unpinned(state):
    build_id = finished(state, b"aa")
    set_pinned(state.database, build_id, pinned=True)
    assert gc(state, 0).evicted == []
    set_pinned(state.database, build_id, pinned=False)
    assert gc(state, 0).evicted == [build_id]
    with pytest.raises(ConflictError, match="no artifacts to keep"):
        set_pinned(state.database, build_id, pinned=True)


def test_a_build_that_has_just_been_used_can_be_spared(state):
    finished(state, b"aa")
    assert gc(state, 0, spare=HOUR).evicted == []


def test_the_inputs_of_an_unfinished_build_are_kept(state):
    finished(state, b"another build's archive")
    plan = new_plan(state.blobs.put([b"sources"]).sha256, hashlib.sha256(b"another build's archive").hexdigest())
    build_id = queue(state, "ada", plan)
    gc(state, 0)
    assert on_disk(state) == [b"another build's archive", b"sources"]
    cancel(state.database, build_id, "ada")
    gc(state, None)
    assert on_disk(state) == []


def test_an_artifact_is_kept_between_being_stored_and_being_published(state):
    finished(state, b"same")
    queue(state)
    attempt, stored = claim(state), artifact(state, b"same")
    gc(state, 0)
    assert attempt.succeed(report(), [stored])
    assert on_disk(state) == [b"same"]


def test_a_blob_that_no_build_came_to_use_is_deleted_and_can_then_not_be_published(state, monkeypatch):
    monkeypatch.setattr(ledger, "HOLD_FOR_WRITING", timedelta(0))
    build_id = queue(state)
    attempt, stored = claim(state), artifact(state, b"late")
    assert gc(state, None).freed_bytes == 4
    with pytest.raises(UnavailableError):
        attempt.succeed(report(), [stored])
    assert build_of(state, build_id).state == "running"


def test_eviction_racing_builds_of_the_same_bytes_loses_nothing(state):
    def build_and_evict(number):
        queue(state)
        attempt = claim(state)
        with suppress(UnavailableError):
            attempt.succeed(report(), [artifact(state, b"%d" % (number // 3))])
            if number % 3 == 2:
                set_pinned(state.database, attempt.build_id, pinned=True)
        gc(state, 0)

    with ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(build_and_evict, number) for number in range(60)]:
            with suppress(ConflictError):
                future.result()
    builds = records.list_builds(state.database, records.BuildFilter(), limit=100, after=None).builds
    kept = [build.artifacts[0].sha256 for build in builds if build.pinned]
    assert kept
    assert set(kept) <= {hashlib.sha256(content).hexdigest() for content in on_disk(state)}
    assert verify(state.database, state.blobs).lost == []


def test_wheels_go_last_and_only_for_a_size_that_was_named(state):
    wheel, other = finished(state, b"aa", wheel_plan("a")), finished(state, b"bb")
    assert gc(state, None, room=3).evicted == []
    assert gc(state, 2).evicted == [other]
    assert gc(state, 0).evicted == [wheel]

"""Stages among the other builds of a farm."""

from datetime import timedelta

import pytest

from tests.harness.stub_builds import artifact, build_of, claim, finished, new_plan, queue, report
from tffarm.errors import AccessError
from tffarm.farm.db import ledger, records
from tffarm.farm.db.evictions import set_pinned
from tffarm.farm.db.stages import find_stage, keep_sources, record_stage
from tffarm.farm.db.statistics import build_durations, farm_statistics
from tffarm.farm.db.submissions import cancel, join
from tffarm.farm.storage.eviction import collect


@pytest.fixture
def maker(state):
    queue(state)
    return claim(state)


def record(state, maker, plan, content=b"library"):
    return record_stage(state.database, maker.build_id, plan, report(), [artifact(state, content)])


def test_a_stage_is_listed_after_its_maker_and_is_a_hit_for_another_member(state, maker):
    plan = new_plan()
    assert find_stage(state.database, maker.build_id, plan) is None

    stage = record(state, maker, plan)

    listed = records.list_builds(state.database, records.BuildFilter(), limit=5, after=None).builds
    assert [build.id for build in listed] == [maker.build_id, stage]
    assert find_stage(state.database, maker.build_id, plan).id == join(state.database, plan, "grace").build_id == stage


def test_a_stage_outlives_its_maker_whom_only_its_submitter_can_cancel(state, maker):
    plan = new_plan()
    stage = record(state, maker, plan)
    join(state.database, plan, "grace")

    with pytest.raises(AccessError):
        cancel(state.database, maker.build_id, "grace")
    cancel(state.database, maker.build_id, "ada")

    assert collect(state.database, state.blobs, None).freed_bytes == 0
    assert find_stage(state.database, maker.build_id, plan).id == stage


def test_a_stage_does_not_take_the_key_of_a_build_that_is_queued_or_stored(state, maker):
    queued, stored = new_plan(), new_plan()
    first = record(state, maker, stored)
    waiting = queue(state, "grace", queued)

    assert (record(state, maker, queued), record(state, maker, stored, b"other")) == (None, None)
    assert (find_stage(state.database, maker.build_id, queued), build_of(state, waiting).state) == (None, "queued")
    assert find_stage(state.database, maker.build_id, stored).id == first


def test_reuse_delays_a_stages_eviction_after_which_it_can_be_made_again(state, maker):
    plan = new_plan()
    stage = record(state, maker, plan, b"aa")
    other = finished(state, b"bb")
    find_stage(state.database, maker.build_id, plan)

    assert collect(state.database, state.blobs, 2).evicted == [other]
    assert collect(state.database, state.blobs, 0).evicted == [stage]
    assert find_stage(state.database, maker.build_id, plan) is None
    assert record(state, maker, plan) not in (None, stage)


def test_evicting_a_stage_leaves_the_tested_builds_artifacts(state, maker):
    stage = record(state, maker, new_plan(), b"aa")
    maker.succeed(report(), [artifact(state, b"aa")])
    tested = build_of(state, maker.build_id)
    set_pinned(state.database, tested.id, pinned=True)

    assert collect(state.database, state.blobs, 0).evicted == [stage]
    with state.blobs.open(tested.artifacts[0].sha256) as blob:
        assert blob.read() == b"aa"


def test_a_stages_sources_last_however_long_it_takes_to_build(state, maker, monkeypatch):
    monkeypatch.setattr(ledger, "HOLD_FOR_WRITING", -timedelta(seconds=1))
    sources = state.blobs.put([b"sources"])
    keep_sources(state.database, maker.build_id, sources)

    collect(state.database, state.blobs, 0)

    assert record(state, maker, new_plan(sources.sha256))


def test_a_stage_with_an_older_checkers_reports_is_not_reused(state, maker):
    plan = new_plan()
    record(state, maker, plan)
    newer = plan.model_copy(update={"checker": plan.checker + 1})

    assert find_stage(state.database, maker.build_id, newer) is None
    assert record(state, maker, newer) == find_stage(state.database, maker.build_id, newer).id


def test_the_metrics_count_a_build_once_however_many_stages_it_makes(state, maker):
    record(state, maker, new_plan())
    maker.succeed(report(), [])

    assert [(group.state, group.count) for group in build_durations(state.database, [1])] == [("succeeded", 1)]
    assert farm_statistics(state.database).requests == 1

"""A build that has used one submitter's own objects must reach no other submitter's request."""

from tests.harness.stub_builds import artifact, claim, new_plan, report
from tffarm.farm.db.private_builds import make_private
from tffarm.farm.db.records import find_shared_build
from tffarm.farm.db.stages import find_stage, record_stage
from tffarm.farm.db.submissions import join, submit


def running(state, plan, submitter="ada"):
    submit(state.database, plan, submitter)
    return claim(state)


def test_only_its_submitter_shares_a_private_build(state):
    plan = new_plan()
    build = running(state, plan)

    assert make_private(state.database, build.build_id, "ada")

    assert join(state.database, plan, "grace") is None
    assert find_shared_build(state.database, plan, "grace") is None
    assert not submit(state.database, plan, "grace").cached
    assert join(state.database, plan, "ada").build_id == build.build_id
    assert find_shared_build(state.database, plan, "ada").id == build.build_id


def test_a_build_that_another_has_joined_stays_shared(state):
    plan = new_plan()
    build = running(state, plan)
    join(state.database, plan, "grace")

    assert not make_private(state.database, build.build_id, "ada")
    assert join(state.database, plan, "edith").build_id == build.build_id


def test_a_private_builds_stage_is_private_and_so_is_whatever_goes_on_from_it(state):
    maker, stage_plan, later_plan = running(state, new_plan()), new_plan(), new_plan()
    make_private(state.database, maker.build_id, "ada")
    stage = record_stage(state.database, maker.build_id, stage_plan, report(), [artifact(state, b"library")])

    assert join(state.database, stage_plan, "grace") is None
    assert find_stage(state.database, running(state, new_plan(), "grace").build_id, stage_plan) is None
    assert find_stage(state.database, running(state, later_plan).build_id, stage_plan).id == stage
    assert join(state.database, later_plan, "grace") is None

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from tests.harness.stub_builds import artifact, build_of, claim, finished, new_plan, queue, report
from tffarm.errors import AccessError, OtherVersionError, QuotaError
from tffarm.farm.db.models import BuildRow
from tffarm.farm.db.records import find_outdated_result, find_shared_build
from tffarm.farm.db.submissions import cancel, join, submit


def shared_by(state, *submitters):
    plan = new_plan()
    (build_id,) = {submit(state.database, plan, submitter).build_id for submitter in submitters}
    return build_id


def test_submitters_take_turns(state):
    batch = [queue(state, "ada") for _ in range(100)]
    assert claim(state).build_id == batch[0]
    first, second = queue(state, "bob"), queue(state, "bob")
    assert [claim(state).build_id for _ in range(5)] == [first, batch[1], second, batch[2], batch[3]]


def test_sharing_the_last_build_of_a_batch_does_not_mean_waiting_for_the_batch(state):
    batch = [queue(state, "ada") for _ in range(20)]
    shared = shared_by(state, "ada", "bob")
    assert [claim(state).build_id for _ in range(3)] == [batch[0], shared, batch[1]]


def test_a_shared_build_stops_only_when_all_who_asked_have_cancelled(state):
    build_id = shared_by(state, "ada", "bob")
    attempt = claim(state)
    cancel(state.database, build_id, "ada")
    cancel(state.database, build_id, "ada", is_admin=True)
    assert attempt.is_current()
    cancel(state.database, build_id, "bob")
    assert not attempt.is_current()
    assert build_of(state, build_id).state == "cancelled"


@pytest.mark.parametrize(("name", "force"), [("eve", False), ("ada", True)])
def test_only_an_admin_cancels_for_others(state, name, force):
    build_id = shared_by(state, "ada", "bob")
    with pytest.raises(AccessError):
        cancel(state.database, build_id, name, force=force)
    assert build_of(state, build_id).state == "queued"
    cancel(state.database, build_id, name, force=force, is_admin=True)
    assert build_of(state, build_id).state == "cancelled"


def test_a_cancelled_build_is_not_shared(state):
    plan = new_plan()
    cancel(state.database, queue(state, "ada", plan), "ada")
    assert join(state.database, plan, "ada") is None


def test_the_quota_holds_for_requests_at_the_same_moment(state):
    def is_accepted(submitter):
        try:
            return bool(submit(state.database, new_plan(), submitter, max_queued=5))
        except QuotaError:
            return False

    with ThreadPoolExecutor(10) as pool:
        assert sum(pool.map(is_accepted, ["ada"] * 30)) == 5
    assert is_accepted("bob")
    claim(state)
    assert is_accepted("ada")


def with_newer_checker(plan):
    return plan.model_copy(update={"checker": plan.checker + 1})


def test_a_result_of_an_older_checker_is_no_hit_but_is_found_for_a_recheck(state):
    plan = new_plan()
    old, newer = finished(state, b"op", plan), with_newer_checker(plan)
    assert find_outdated_result(state.database, plan) is None

    assert (join(state.database, newer, "ada"), find_shared_build(state.database, newer)) == (None, None)
    recheck = newer.with_recheck(find_outdated_result(state.database, newer))
    assert recheck.recheck.build_id == old
    with ThreadPoolExecutor(5) as pool:
        (shared,) = set(pool.map(lambda name: queue(state, name, recheck), "abcde"))
    assert shared != old


def test_a_hit_on_a_recheck_keeps_the_first_build_from_eviction_too(state):
    plan, other = new_plan(), new_plan()
    older = plan.model_copy(update={"checker": plan.checker - 1})
    first = finished(state, b"op", older)
    rechecked, unrelated = finished(state, b"op", plan), finished(state, b"other", other)

    assert join(state.database, plan, "ada").build_id == rechecked

    with state.database() as session:
        used = session.scalars(select(BuildRow.id).order_by(BuildRow.used_at)).all()
    assert (used[0], set(used[1:])) == (unrelated, {first, rechecked})


def test_a_newer_farm_shares_an_unfinished_build_which_an_older_worker_then_cannot_finish(state):
    plan = new_plan()
    build_id, attempt = queue(state, "ada", plan), claim(state)

    assert join(state.database, with_newer_checker(plan), "bob").build_id == build_id

    with pytest.raises(OtherVersionError):
        attempt.succeed(report(), [artifact(state, b"op")])
    assert build_of(state, build_id).state == "running"

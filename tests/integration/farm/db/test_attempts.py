from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from tests.harness.stub_builds import HOUR, artifact, build_of, claim, log_of, queue, report
from tffarm.farm.db import attempts, records, submissions, workers
from tffarm.results import Failure

EXPIRED = timedelta(0)
FAILURE = Failure(kind="compile", message="no")


def reclaim(state):
    for build_id in attempts.abandoned(state.database):
        attempts.reclaim(state.database, build_id, max_attempts=3)


def test_workers_that_claim_at_once_never_get_the_same_build(state):
    queued = [queue(state) for _ in range(30)]
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda _: claim(state), range(40)))
    assert sorted(attempt.build_id for attempt in claims if attempt) == sorted(queued)


def test_an_attempt_that_lost_its_lease_writes_nothing(state):
    build_id = queue(state)
    stale = claim(state, EXPIRED)
    reclaim(state)
    current = claim(state)
    before = build_of(state, build_id)

    late = report("late\n")
    assert not stale.is_current()
    assert not stale.renew(late)
    assert not stale.succeed(late, [artifact(state, b"stale")])
    assert not stale.fail(late, FAILURE)
    assert not stale.retry(late, "Broken.", 3, EXPIRED)
    assert not stale.hand_back(late)

    assert build_of(state, build_id) == before
    assert log_of(state, build_id) == "The worker stopped answering. Trying again.\n"
    assert current.succeed(report(), [artifact(state, b"current")])


def test_a_lease_that_is_renewed_at_the_last_moment_is_kept(state):
    queue(state)
    attempt = claim(state, EXPIRED)
    (build_id,) = attempts.abandoned(state.database)
    assert attempts.Attempt(**vars(attempt) | {"lease": HOUR}).renew(report())
    attempts.reclaim(state.database, build_id, max_attempts=3)
    assert attempt.is_current()


def test_a_build_ends_only_once(state):
    build_id = queue(state)
    attempt = claim(state)
    assert attempt.fail(report(), FAILURE)
    assert not attempt.succeed(report(), [])
    submissions.cancel(state.database, build_id, "ada")
    assert build_of(state, build_id).state == "failed"


def test_a_build_that_outlives_every_worker_is_given_up(state):
    build_id = queue(state)
    while claim(state, EXPIRED):
        reclaim(state)
    build = build_of(state, build_id)
    assert (build.state, build.attempts, build.failure.kind) == ("failed", 3, "infrastructure")
    assert build.failure.message == "The worker stopped answering. Gave up after 3 attempts."


def test_being_handed_back_uses_up_no_attempt(state):
    build_id = queue(state)
    for _ in range(5):
        assert claim(state).hand_back(report())
    assert claim(state).retry(report(), "Broken.", 2, EXPIRED)
    assert build_of(state, build_id).state == "queued"


def test_a_retry_waits_and_lets_other_builds_pass(state):
    queue(state)
    claim(state).retry(report(), "Broken.", 3, HOUR)
    other = queue(state)
    assert claim(state).build_id == other
    assert claim(state) is None


def test_the_builds_of_a_worker_known_to_be_dead_need_not_wait_for_their_lease(state):
    build_id = queue(state)
    claim(state, HOUR, "dead")
    assert not attempts.abandoned(state.database)
    workers.withdraw(state.database, "dead")
    assert attempts.abandoned(state.database) == [build_id]


def test_only_the_logs_of_builds_with_nothing_to_download_are_forgotten(state):
    kept, lost = queue(state), queue(state)
    claim(state).succeed(report("kept"), [])
    claim(state).fail(report("lost"), FAILURE)
    records.forget_logs(state.database, HOUR)
    assert log_of(state, lost) == "lost"
    records.forget_logs(state.database, EXPIRED)
    assert (log_of(state, kept), log_of(state, lost)) == ("kept", "")

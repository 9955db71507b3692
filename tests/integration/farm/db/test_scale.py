"""What is done for each request and each claim must not grow with the number of builds that are stored."""

from contextlib import contextmanager

from sqlalchemy import event, insert

from tests.harness.stub_builds import QUEUES, artifact, build_of, claim, finished, new_plan, report
from tffarm.farm.db import attempts, records, submissions, tokens
from tffarm.farm.db.models import BuildRow, SubmissionRow, now
from tffarm.farm.instance import open_farm
from tffarm.settings import Settings


def add_old_builds(farm, numbers):
    same = {"state": "succeeded", "queue": QUEUES[0], "submitter": "ada", "kind": "op", "started_at": now()}
    same |= {"tensorflow": "2.19.1", "platform": "linux-x86_64", "target": {}, "plan": {}, "warnings": []}
    with farm.database.begin() as session:
        session.execute(insert(BuildRow), [same | {"id": str(n), "key": str(n)} for n in numbers])
        session.execute(
            insert(SubmissionRow), [{"build_id": str(n), "submitter": "ada", "cached": False} for n in numbers]
        )


@contextmanager
def counting_steps(farm):
    """List the instructions that SQLite runs, which unlike seconds do not depend on the machine."""
    steps, engine = [], farm.database.kw["bind"]

    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 1)

    event.listen(engine, "checkout", count)
    yield steps
    event.remove(engine, "checkout", count)


def steps_of_one_build(farm):
    with counting_steps(farm) as steps:
        plan = new_plan(farm.blobs.put([b"sources"]).sha256)
        tokens.find(farm.database, "secret")
        submissions.require_room(farm.database, "ada", 10)
        build_id = submissions.submit(farm.database, plan, "ada", max_queued=10).build_id
        assert claim(farm).succeed(report(), [artifact(farm, b"op")])
        assert not attempts.abandoned(farm.database)
        assert submissions.join(farm.database, plan, "ada").cached
        assert build_of(farm, build_id).artifacts
    return len(steps)


def test_a_build_and_a_hit_cost_the_same_among_many_builds_as_among_few(tmp_path):
    farm = open_farm(Settings.model_construct(data_dir=tmp_path))
    add_old_builds(farm, range(10))
    among_few = steps_of_one_build(farm)
    add_old_builds(farm, range(10, 5000))
    assert 0 < steps_of_one_build(farm) < 1.2 * among_few


def test_reading_a_build_costs_the_same_after_many_hits_as_after_few(tmp_path):
    farm = open_farm(Settings.model_construct(data_dir=tmp_path))
    build_id = finished(farm, b"op")

    def steps_after(hits):
        with farm.database.begin() as session:
            session.execute(insert(SubmissionRow), [{"build_id": build_id, "submitter": "ci", "cached": True}] * hits)
        with counting_steps(farm) as steps:
            numbers = [records.get_build_for(farm.database, build_id, name).submission for name in ("ada", "ci", "eve")]
        return len(steps), numbers

    (after_few, _), (after_many, numbers) = steps_after(10), steps_after(5000)
    assert numbers == [1, 5011, None]
    assert 0 < after_many < 1.2 * after_few

"""Builds that another version of the farm left in the queue."""

from sqlalchemy import select, update

from tests.harness.farms import serve
from tests.harness.quick_builds import assert_whole, running
from tffarm.farm.db.database import connect
from tffarm.farm.db.models import BuildRow


def test_a_worker_builds_an_older_farms_plan_and_refuses_a_newer_ones(tmp_path):
    with serve(tmp_path, "--no-worker") as api:
        older, newer = api.client.submit(running()), api.client.submit(running())
    with connect(f"sqlite:///{tmp_path}/tffarm.db").begin() as connection:
        for build, number in ((older, 0), (newer, 9999)):
            plan = connection.scalar(select(BuildRow.plan).where(BuildRow.id == build.id))
            plan["revision"] = number
            connection.execute(update(BuildRow).where(BuildRow.id == build.id).values(plan=plan))

    with serve(tmp_path, max_attempts=1) as farm:
        assert_whole(farm.client, farm.client.wait(older))
        assert "another version of tffarm" in farm.client.wait(newer).failure.message

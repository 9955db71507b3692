"""A wheel's version stands for one set of libraries, however many API processes choose versions at once."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.harness.stub_builds import new_plan, queue
from tffarm.farm.db import submissions
from tffarm.farm.db.wheel_index import version_to_take, wheels_of
from tffarm.model.wheels.job import Variant, VersionTakenError, WheelJob


def wheel_plan(library, version="1.0", specifier="==2.19.1"):
    job = WheelJob(
        name="ops",
        version=version,
        platform_tags=["manylinux2014_x86_64"],
        distribution="tensorflow",
        specifier=specifier,
        variants=[Variant(tensorflow="2.19.1", cuda=None, files={"op.so": library}, load=["op.so"])],
        results=[],
    )
    return new_plan().model_copy(update={"job": job})


def test_of_two_that_both_found_a_version_free_only_one_gets_it(state, monkeypatch):
    both_have_looked = Barrier(2, timeout=60)

    def look_then_wait(database, plan):
        version = version_to_take(database, plan)
        both_have_looked.wait()
        return version

    monkeypatch.setattr(submissions, "version_to_take", look_then_wait)
    with ThreadPoolExecutor(2) as pool:
        tries = [pool.submit(queue, state, plan=plan) for plan in (wheel_plan("a"), wheel_plan("b", "1.0.0"))]

    assert {type(one.exception()) for one in tries} == {type(None), VersionTakenError}
    assert len(wheels_of(state.database, "ops")) == 1


def test_the_same_libraries_may_be_packed_again_under_their_version(state):
    assert queue(state, plan=wheel_plan("a")) != queue(state, plan=wheel_plan("a", specifier="==2.19.1,!=0"))


def test_a_cancelled_wheel_frees_its_version(state):
    first = queue(state, plan=wheel_plan("a"))
    with pytest.raises(VersionTakenError, match=r"ops 1\.0 already exists"):
        queue(state, plan=wheel_plan("b"))

    submissions.cancel(state.database, first, "ada")
    second = queue(state, plan=wheel_plan("b"))

    assert [wheel.build_id for wheel in wheels_of(state.database, "ops")] == [second]

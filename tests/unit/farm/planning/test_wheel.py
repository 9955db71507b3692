import pytest

from tests.harness.catalogs import MemoryCatalog, digest, finding, finished_build
from tffarm.errors import GoneError, InvalidInputError
from tffarm.farm.planning.planner import read_plan
from tffarm.farm.planning.wheel import plan_wheels
from tffarm.model.wheel_request import WheelRequest
from tffarm.model.wheels.job import PackedWheel, VersionTakenError


def wheels_of(*builds, packed=(), checker=1, **fields):
    earlier = [PackedWheel(build_id="w", platform=one.target.platform, job=one.job, sha256=None) for one in packed]
    catalog = MemoryCatalog(builds=builds, packed=earlier, checker=checker)
    return plan_wheels(catalog, WheelRequest(builds=[build.id for build in builds], **fields))


def test_builds_make_one_wheel_for_each_platform():
    linux, mac = wheels_of(
        finished_build("new", files={"op.so": "new"}),
        finished_build("old", files={"op.so": "old"}, target={"tensorflow": "2.15.1"}),
        finished_build("mac", target={"platform": "macos-arm64"}),
    )
    assert (linux.job.name, linux.job.version, linux.job.distribution) == ("op", "0.0.1", "tensorflow")
    assert linux.job.specifier == ">=2.15.1,<=2.19.1,!=2.17.*,!=2.19.0"
    assert (linux.tensorflow, linux.inputs) == (None, [digest("old"), digest("new")])
    assert [result.build_id for result in linux.job.results] == ["old", "new"]
    assert (mac.job.version, mac.queue) == ("0.0.1", "tffarm.macos-arm64")
    assert read_plan(linux.model_dump(mode="json")) == linux


def test_the_key_holds_the_libraries_and_nothing_that_a_checker_said_of_them():
    (plain,) = wheels_of(finished_build("a"))
    (rechecked,) = wheels_of(finished_build("b", report={"verdict": "warn", "findings": [finding("new")]}), checker=2)
    (other,) = wheels_of(finished_build("a", files={"op.so": "other"}))
    assert plain.key == rechecked.key != other.key


def test_the_same_libraries_with_other_warnings_of_the_worker_get_a_report_of_their_own():
    (plain,) = wheels_of(finished_build("a"))
    (warned,) = wheels_of(finished_build("b", warnings=[finding("flag-overridden")]))
    assert (plain.key != warned.key, plain.job.contents) == (True, warned.job.contents)


def test_a_version_is_kept_for_the_same_libraries_and_raised_for_others():
    first = wheels_of(finished_build(), version="1.4")
    changed = finished_build(files={"op.so": "changed"})
    assert wheels_of(finished_build(), packed=first)[0].job.version == "1.4"
    assert wheels_of(changed, packed=first)[0].job.version == "1.5"
    with pytest.raises(VersionTakenError):
        wheels_of(changed, packed=first, version="1.4.0")


@pytest.mark.parametrize(
    ("builds", "error", "reason"),
    [
        ([finished_build(state="queued")], InvalidInputError, "has the state queued"),
        ([finished_build(evicted_at="2026-01-01T00:00:00Z")], GoneError, "were evicted"),
        ([finished_build(target={"distribution": "from-source"})], InvalidInputError, "pip cannot install"),
        ([finished_build(report={"dependencies": []})], InvalidInputError, "no op library"),
        ([finished_build(files={"json.so": ""})], InvalidInputError, "cannot be named after json.so"),
        ([finished_build("a"), finished_build("b")], InvalidInputError, "could not choose"),
    ],
)
def test_builds_that_make_no_wheel_are_refused(builds, error, reason):
    with pytest.raises(error, match=reason):
        wheels_of(*builds)

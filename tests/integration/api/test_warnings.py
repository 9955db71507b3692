"""Requests that differ only in their warnings share a build, and each sees its own warnings."""

import pytest

from tests.harness.farms import serve
from tests.harness.ops import codes, unique_c
from tests.harness.quick_builds import new_token
from tffarm.client.http import Client

ADMIN = "an-admin-token-that-is-long-enough"


def requests(code=""):
    """Return a request with no warning, and two with one each."""
    plain = {"tensorflow": "2.19.1", "sources": {"files": {"op.c": unique_c() + code}}}
    flags = [[], ["-L/first"], ["-L/second"]]
    return [plain | {"libraries": [{"name": "op", "srcs": ["op.c"], "nvcc_flags": one}]} for one in flags]


def flags_in(findings):
    return [finding.message.split()[0] for finding in findings]


def test_each_request_keeps_its_warnings_while_it_waits_and_afterwards(farm):
    submitted = [farm.client.submit(request) for request in requests()]
    own = [[], ["-L/first"], ["-L/second"]]
    assert len({build.id for build in submitted}) == 1
    for builds in (submitted, [*map(farm.client.wait, submitted)], [*map(farm.client.get, submitted)]):
        assert [flags_in(build.warnings) for build in builds] == own
    reports = [build.artifacts[0].link_check for build in builds]
    assert [flags_in(report.findings) for report in reports] == own
    assert [report.verdict for report in reports] == ["pass", "warn", "warn"]

    pages = [farm.http.get(f"/builds/{build.id}", params={"submission": build.submission}).text for build in builds]
    assert [[flag for flag in ("-L/first", "-L/second") if flag in page] for page in pages] == own
    assert flags_in(farm.client.get(builds[0].id).warnings) == ["-L/second"]
    assert flags_in(farm.client.admin.unpin(builds[0]).warnings) == ["-L/second"]
    assert "-L/" not in "".join(farm.client.log(builds[0]))


def test_a_hit_and_a_dry_run_have_their_own_warnings_beside_the_workers(farm):
    plain, first, second = requests()
    for request in (plain, first, second):
        request["libraries"][0]["cxx_flags"] = ["-march=native"]
    farm.client.build(first)

    hit, dry_run = farm.client.submit(plain), farm.client.dry_run(second)

    assert (hit.cached, codes(hit.warnings)) == (True, ["flag-overridden"])
    assert flags_in(dry_run.warnings) == ["-L/second"]
    assert flags_in(dry_run.build.warnings) == ["-L/second", "-march=native"]


def test_the_command_prints_its_own_warning_when_the_build_fails(farm, tmp_path):
    (tmp_path / "op.c").write_text(unique_c() + "broken")
    (tmp_path / "tffarm.toml").write_text('[[libraries]]\nname = "op"\nsrcs = ["op.c"]\nnvcc_flags = ["-L/own"]\n')
    run = farm.run("build", tmp_path, "--tensorflow", "2.19.1")
    assert (run.returncode, "-L/own has no effect" in run.stdout) == (1, True)


@pytest.fixture
def team(tmp_path):
    with serve(tmp_path, "--no-worker", token=ADMIN, admin_token=ADMIN) as farm:
        yield farm


def test_nobody_sees_the_warnings_of_another_submitter(team):
    plain, first, _ = requests()
    tokens = [new_token(team.url, ADMIN, name, "build") for name in ("ada", "bob")]
    with Client(team.url, tokens[0]) as ada, Client(team.url, tokens[1]) as bob:
        bobs, adas = bob.submit(plain), ada.submit(first)
        assert [flags_in(client.get(bobs.id).warnings) for client in (ada, bob, team.client)] == [["-L/first"], [], []]
        assert [flags_in(client.builds().builds[0].warnings) for client in (ada, bob)] == [["-L/first"], []]
        assert bob.get(adas).warnings == []
        assert flags_in(ada.cancel(adas).warnings) == ["-L/first"]

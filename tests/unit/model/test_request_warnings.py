from tests.harness.catalogs import finding, finished_build, link_check
from tffarm.model.request_warnings import with_request_warnings
from tffarm.results import Failure

OWN, OF_WORKER, OF_CHECKER = finding("own"), finding("of-worker"), finding("of-checker", "note")


def test_a_requests_warning_joins_the_builds_and_reaches_the_verdict():
    seen = with_request_warnings(finished_build(), [OWN, OWN], submission=7)
    report = seen.artifacts[0].link_check
    assert (seen.warnings, seen.submission, report.findings, report.verdict) == ([OWN], 7, [OWN], "warn")


def test_a_note_leaves_a_pass():
    assert with_request_warnings(finished_build(), [OF_CHECKER]).artifacts[0].link_check.verdict == "pass"


def test_only_the_checkers_finding_of_the_same_code_hides_a_warning_from_a_report():
    build = finished_build(warnings=[OF_WORKER], report={"findings": [OF_CHECKER, OF_WORKER]})
    like_checker, like_worker = (one.model_copy(update={"message": "Other."}) for one in (OF_CHECKER, OF_WORKER))
    seen = with_request_warnings(build, [like_checker, like_worker, OF_WORKER])
    assert seen.warnings == [like_checker, like_worker, OF_WORKER]
    assert seen.artifacts[0].link_check.findings == [OF_CHECKER, like_worker, OF_WORKER]


def test_a_report_that_failed_its_load_test_gets_the_warning_and_still_fails():
    failure = Failure(kind="load", message="", link_check=link_check(verdict="fail"))
    report = with_request_warnings(finished_build(files={}, failure=failure), [OWN]).failure.link_check
    assert (report.findings, report.verdict) == ([OWN], "fail")


def test_a_report_on_libtensorflow_stays_as_it_is():
    build = finished_build(report={"target": {"platform": "linux-x86_64"}})
    assert with_request_warnings(build, [OWN]).artifacts == build.artifacts

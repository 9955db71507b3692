"""Showing a shared build to one of its submitters, with that request and the warnings that planning gave it."""

from collections.abc import Mapping, Sequence
from typing import Any

from tffarm.linkcheck.report import Finding, LinkCheck, verdict_of
from tffarm.results import Build, GitOrigin


def with_request(build: Build, record: Mapping[str, Any] | None) -> Build:
    """Return the build with the `request` and the `origin` of a request's record, or as it is if there is none."""
    if record is None:
        return build
    fields = dict(record)
    origin = fields.pop("origin", None)
    return build.model_copy(update={"request": fields, "origin": origin and GitOrigin.model_validate(origin)})


def with_request_warnings(build: Build, warnings: Sequence[Finding], submission: int | None = None) -> Build:
    """Return the build with a request's warnings added to its own, and to the reports on its op libraries.

    A report carries warnings because it travels with its library, and so that its verdict shows them.
    """
    shared = {warning.model_dump_json() for warning in build.warnings}
    distinct = {warning.model_dump_json(): warning for warning in warnings}
    own = [warning for text, warning in distinct.items() if text not in shared]
    if not own:
        return build.model_copy(update={"submission": submission})

    def with_warnings(report: LinkCheck) -> LinkCheck:
        # A report on a program or on libtensorflow itself names no TensorFlow.
        if report.target.tensorflow is None:
            return report
        of_checker = [finding for finding in report.findings if finding.model_dump_json() not in shared]
        of_worker = [finding for finding in report.findings if finding.model_dump_json() in shared]
        known = {finding.code for finding in of_checker}
        findings = [*of_checker, *(warning for warning in own if warning.code not in known), *of_worker]
        verdict = "fail" if report.verdict == "fail" else verdict_of(findings)
        return report.model_copy(update={"findings": findings, "verdict": verdict})

    artifacts = [one.model_copy(update={"link_check": with_warnings(one.link_check)}) for one in build.artifacts]
    failure = build.failure
    if failure and failure.link_check:
        failure = failure.model_copy(update={"link_check": with_warnings(failure.link_check)})
    update = {"warnings": [*own, *build.warnings], "artifacts": artifacts, "failure": failure, "submission": submission}
    return build.model_copy(update=update)

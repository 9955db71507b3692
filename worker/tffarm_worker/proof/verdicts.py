"""A library that fails the link check or the load test fails its build."""

from pathlib import Path

from tffarm.linkcheck.against import Against
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.explain import explain
from tffarm.linkcheck.report import LinkCheck, LoadTest, verdict_of
from tffarm.results import Failure, FailureKind
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.failures import BuildFailedError
from tffarm_worker.workshop import Workshop

_ABOUT_RESOLVING = ("library-not-found", "missing-symlink", "undefined-symbol", "framework-not-linked")


def check_op(shop: Workshop, release: UnpackedRelease, library: Path) -> LinkCheck:
    """The report also carries the build's own warnings, since it travels with the library."""
    against = Against.release(
        release.package_dir,
        version=release.version,
        distribution=release.distribution,
        platform=shop.plan.target.platform,
    )
    report = check_binary(library, against, confine_to=library.parent)
    known = {finding.code for finding in report.findings}
    findings = [*report.findings, *(warning for warning in shop.journal.warnings if warning.code not in known)]
    return report.model_copy(update={"findings": findings, "verdict": verdict_of(findings)})


def check_bundled(shop: Workshop, release: UnpackedRelease, library: Path, op: LinkCheck) -> LinkCheck:
    """It is only ever loaded through an op, whose run path it inherits, and whose report has resolved its symbols."""
    alone = check_op(shop, release, library)
    found = {dependency.name: dependency for dependency in op.dependencies}
    dependencies = [
        found.get(one.name, one).model_copy(update={"needed_by": one.needed_by}) for one in alone.dependencies
    ]
    findings = [finding for finding in alone.findings if finding.code not in _ABOUT_RESOLVING]
    update = {"dependencies": dependencies, "unresolved": [], "findings": findings, "verdict": verdict_of(findings)}
    return alone.model_copy(update=update)


def require_links(report: LinkCheck) -> LinkCheck:
    if report.verdict == "fail":
        errors = [finding.message for finding in report.findings if finding.severity == "error"]
        message = "\n".join([f"{report.path} fails the link check.", *errors])
        raise BuildFailedError(
            Failure(kind=FailureKind.LINK_CHECK, message=message, findings=report.findings, link_check=report)
        )
    return report


def require_loads(report: LinkCheck, load_test: LoadTest) -> LinkCheck:
    report = report.with_load_test(load_test)
    if load_test.status == "failed":
        message = f"{report.path} does not load.\n{load_test.reason}"
        raise BuildFailedError(
            Failure(kind=FailureKind.LOAD, message=message, findings=explain(load_test.reason or ""), link_check=report)
        )
    return report

"""A library that fails the link check or the load test fails its build."""

from collections.abc import Container, Sequence
from pathlib import Path

from tffarm.linkcheck.against import Against
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.explain import explain
from tffarm.linkcheck.report import Finding, LinkCheck, LoadTest, verdict_of
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY
from tffarm.results import Failure, FailureKind
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.verify.probe import Trials
from tffarm_worker.verify.registrations import LoadedLibrary, Registrations

_ABOUT_RESOLVING = ("library-not-found", "missing-symlink", "undefined-symbol", "framework-not-linked")


def check_op(context: BuildContext, release: UnpackedRelease, library: Path) -> LinkCheck:
    """The report also carries the build's own warnings, since it travels with the library."""
    against = Against.release(
        release.package_dir,
        version=release.version,
        distribution=release.distribution,
        platform=context.plan.target.platform,
    )
    report = check_binary(library, against, confine_to=library.parent)
    known = {finding.code for finding in report.findings}
    findings = [*report.findings, *(warning for warning in context.journal.warnings if warning.code not in known)]
    return report.model_copy(update={"findings": findings, "verdict": verdict_of(findings)})


def check_bundled(context: BuildContext, release: UnpackedRelease, library: Path, op: LinkCheck) -> LinkCheck:
    """It is only ever loaded through an op, whose run path it inherits, and whose report has resolved its symbols."""
    alone = check_op(context, release, library)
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


def require_registers(
    context: BuildContext,
    reports: Sequence[LinkCheck],
    trials: Trials | LoadTest,
    include_tensorflow: Container[str] = (),
) -> list[LinkCheck]:
    """The reports of op libraries that were tried together, with their load tests and what their registrations lack.

    `include_tensorflow` names those whose sources include TensorFlow's headers, whether or not they then link it.
    """
    if isinstance(trials, LoadTest):
        return [require_loads(report, trials) for report in reports]
    reports = [require_loads(report, trials["load", number].as_load_test()) for number, report in enumerate(reports)]
    libraries = [
        LoadedLibrary(
            name=report.path,
            needs=frozenset(dependency.name for dependency in report.dependencies),
            uses_tensorflow=report.path in include_tensorflow
            or any(TENSORFLOW_LIBRARY.match(dependency.name) for dependency in report.dependencies),
            loaded=trials["load", number],
            opened=trials["open", number],
        )
        for number, report in enumerate(reports)
    ]
    registrations = Registrations(
        tensorflow=trials["tensorflow", 0],
        libraries=libraries,
        together=trials.get(("together", 0)),
        is_cuda_build=bool(context.plan.cuda),
    )
    return [
        _with_findings(context, report, registrations.findings(library))
        for report, library in zip(reports, libraries, strict=True)
    ]


def _with_findings(context: BuildContext, report: LinkCheck, more: list[Finding]) -> LinkCheck:
    findings = [*report.findings, *more]
    report = report.model_copy(update={"findings": findings, "verdict": verdict_of(findings)})
    if errors := [finding for finding in more if finding.severity == "error"]:
        message = "\n".join(f"{error.message} {error.fix}" for error in errors)
        raise BuildFailedError(Failure(kind=FailureKind.LOAD, message=message, findings=errors, link_check=report))
    for finding in more:
        context.journal.warn(finding)
    return report

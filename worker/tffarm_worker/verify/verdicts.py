"""Failing a build whose binaries do not pass the link check or the load test."""

from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.explanations import explain
from tffarm.linkcheck.report import Finding, LinkCheck, LoadTest
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY
from tffarm.results import Failure, FailureKind, Target
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import BuildFailedError, failed
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.toolchain.cuda import CudaLibraries, cuda_run_path
from tffarm_worker.verify.binaries import OUTPUTS, Binaries, artifacts_loaded_by, check_links
from tffarm_worker.verify.load_test import LoadSession, LoadTester
from tffarm_worker.verify.probe import Trials
from tffarm_worker.verify.registrations import LoadedLibrary, Registrations
from tffarm_worker.verify.sanitizers import asan_runtime, how_to_run


def require_links(report: LinkCheck) -> LinkCheck:
    """Return the report, or fail the build if its verdict is `fail`."""
    if report.verdict == "fail":
        errors = [finding.message for finding in report.findings if finding.severity == "error"]
        message = "\n".join([f"{report.path} fails the link check.", *errors])
        raise BuildFailedError(
            Failure(kind=FailureKind.LINK_CHECK, message=message, findings=report.findings, link_check=report)
        )
    return report


def require_all_link(reports: Mapping[str, LinkCheck], linker_errors: Mapping[str, str] = {}) -> None:
    """Fail the build at the first binary that does not link.

    `linker_errors` has the linker's output for each library with undefined symbols. Such a library was linked again
    without that rule, only so that the link check could name the cause.
    """
    for name, report in reports.items():
        if name in linker_errors:
            failure = failed(FailureKind.LINK, f"{name} does not link.", linker_errors[name]).failure
            findings = report.findings if report.verdict == "fail" else failure.findings
            raise BuildFailedError(failure.model_copy(update={"findings": findings, "link_check": report}))
        require_links(report)


def require_loads(report: LinkCheck, load_test: LoadTest) -> LinkCheck:
    """Return the report with its load test, or fail the build if that test failed."""
    report = report.with_load_test(load_test)
    if load_test.status == "failed":
        message = f"{report.path} does not load.\n{load_test.reason}"
        raise BuildFailedError(
            Failure(kind=FailureKind.LOAD, message=message, findings=explain(load_test.reason or ""), link_check=report)
        )
    return report


def require_all_load(
    session: LoadSession,
    binaries: Binaries,
    link_checks: Mapping[str, LinkCheck],
    target: Target,
    journal: Journal,
    include_tensorflow: Container[str] = (),
) -> dict[str, LinkCheck]:
    """Load-test the binaries, which are also in the sandbox's `OUTPUTS`, and return their completed reports.

    `include_tensorflow` names the libraries whose sources include TensorFlow's headers, whether or not they link it.
    """
    reports, libraries = dict(link_checks), []
    for name in binaries.built:
        with read_binary(binaries.folder / name, platform=target.platform) as binary:
            is_program, is_static = binary.is_executable, not binary.needed
        if not is_program:
            libraries.append(name)
        elif is_static:
            not_run = LoadTest(status="not-run", reason="a static program has nothing to load")
            reports[name] = reports[name].with_load_test(not_run)
        else:
            reports[name] = require_loads(reports[name], session.load_program(f"{OUTPUTS}/{name}"))
    if libraries:
        asan = next(filter(None, (asan_runtime(reports[name]) for name in libraries)), None)
        trials = session.load_libraries([f"{OUTPUTS}/{name}" for name in libraries], asan and f"{OUTPUTS}/{asan}")
        loaded = _require_libraries_load([reports[n] for n in libraries], trials, target, journal, include_tensorflow)
        reports.update(zip(libraries, loaded, strict=True))
    for name in libraries:
        if note := how_to_run(reports[name], is_cuda_build=bool(target.cuda)):
            journal.warn(note)
            reports[name] = reports[name].with_findings([*reports[name].findings, note])
    for name in binaries.bundled:
        # It was loaded with the binary that needs it.
        load_test = reports[binaries.built[0]].load_test.model_copy(update={"ops": []})
        reports[name] = reports[name].with_load_test(load_test)
    return reports


class SeparateLoadTest:
    """A load test in a sandbox of its own, where binaries cannot find a library in the tree that they were built in."""

    def __init__(self, sandboxes: Sandboxes, tester: LoadTester, cuda: CudaLibraries, stack: ExitStack) -> None:
        """Open the sandbox until `stack` closes, and start loading TensorFlow there while the build goes on."""
        self._journal = sandboxes.journal
        self._shell = stack.enter_context(sandboxes.shell())
        self._session = stack.enter_context(LoadSession(tester, self._shell, cuda_run_path(self._shell, cuda)))
        self._session.preload_tensorflow()

    def require_all_load(
        self, binaries: Binaries, link_checks: Mapping[str, LinkCheck], target: Target
    ) -> dict[str, LinkCheck]:
        self._shell.copy_into({f"{OUTPUTS}/{name}": binaries.folder / name for name in link_checks})
        return require_all_load(self._session, binaries, link_checks, target, self._journal)


def prove(
    context: BuildContext, release: UnpackedRelease, binaries: Binaries, load_test: SeparateLoadTest
) -> list[OutputFile]:
    """Link-check and load-test what a project's own build system has made, and return it with its reports."""
    journal, target = context.journal, context.plan.target
    with journal.step("link check", FailureKind.LINK_CHECK):
        reports = check_links(binaries, release, target.platform, journal.warnings)
        require_all_link(reports)
    with journal.step("load test", FailureKind.LOAD):
        reports = load_test.require_all_load(binaries, reports, target)
    return [OutputFile(name, binaries.folder / name, report) for name, report in reports.items()]


def _require_libraries_load(
    reports: Sequence[LinkCheck],
    trials: Trials | LoadTest,
    target: Target,
    journal: Journal,
    include_tensorflow: Container[str],
) -> list[LinkCheck]:
    """Complete the reports of libraries that were loaded together, and check what each registers."""
    if isinstance(trials, LoadTest):
        return [require_loads(report, trials) for report in reports]
    reports = [require_loads(report, trials["load", number].as_load_test()) for number, report in enumerate(reports)]
    libraries = [
        LoadedLibrary(
            name=report.path,
            needs=frozenset(artifacts_loaded_by(report)),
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
        is_cuda_build=bool(target.cuda),
    )
    return [
        _require_registers(report, registrations.findings(library), journal)
        for report, library in zip(reports, libraries, strict=True)
    ]


def _require_registers(report: LinkCheck, findings: list[Finding], journal: Journal) -> LinkCheck:
    """Add the findings about a library's registrations to its report. An error among them fails the build."""
    report = report.with_findings([*report.findings, *findings])
    if errors := [finding for finding in findings if finding.severity == "error"]:
        message = "\n".join(f"{error.message} {error.fix}" for error in errors)
        raise BuildFailedError(Failure(kind=FailureKind.LOAD, message=message, findings=errors, link_check=report))
    for finding in findings:
        journal.warn(finding)
    return report

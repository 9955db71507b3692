"""The recipe of the kind `wheel`: other builds' results, as the index serves them. The same give the same bytes."""

from pathlib import Path

from tffarm.linkcheck.report import REVISION as CHECKER_REVISION
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.plan import StoredResult
from tffarm.model.wheels.job import OwnWheel, WheelJob
from tffarm.model.wheels.libraries import representative
from tffarm.results import FailureKind
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.loader_wheel import pack_loader_wheel
from tffarm_worker.packaging.project_wheel import ProjectWheel, recheck_project_wheel, set_header
from tffarm_worker.verify.recheck import fetch_files, recheck_binaries


def build(context: BuildContext, job: WheelJob) -> list[OutputFile]:
    report = _report(context, job)
    with context.journal.step("pack the wheel", FailureKind.INFRASTRUCTURE):
        for variant in job.variants:
            for name, sha256 in variant.files.items():
                context.journal.note_input(f"{variant.folder}/{name}", sha256)
        path = _numbered(context, job.results[0], job.own) if job.own else pack_loader_wheel(context, job)
    return [OutputFile(job.filename, path, report)]


def recheck(context: BuildContext, result: StoredResult, folder: Path) -> dict[str, LinkCheck]:
    job = context.plan.job
    assert isinstance(job, WheelJob)
    return {job.filename: _report(context, job)}


def _numbered(context: BuildContext, result: StoredResult, own: OwnWheel) -> Path:
    """Return a project's own wheel, with its build number if it has one."""
    (artifact,) = result.artifacts
    context.journal.note_input(artifact.name, artifact.sha256)
    fetch_files(context.blobs, [artifact], context.scratch)
    if not own.number:
        return context.scratch / artifact.name
    with ProjectWheel.open(context.scratch / artifact.name) as wheel:
        set_header(wheel.about, "Build", str(own.number))
        return wheel.write(context.scratch)


def _report(context: BuildContext, job: WheelJob) -> LinkCheck:
    """Return the report that stands for the wheel, starting from the newest TensorFlow."""
    if job.own:
        return representative(_current_reports(context, job, job.results[0]))
    reports = {
        f"{variant.folder}/{name}": report.model_copy(update={"path": f"{variant.folder}/{name}"})
        for variant, result in zip(reversed(job.variants), reversed(job.results), strict=True)
        for name, report in _current_reports(context, job, result).items()
    }
    return representative(reports)


def _current_reports(context: BuildContext, job: WheelJob, result: StoredResult) -> dict[str, LinkCheck]:
    """Return the reports on one build's artifacts, which are checked again if an older checker wrote them."""
    if result.checker >= CHECKER_REVISION:
        return {artifact.name: artifact.link_check for artifact in result.artifacts}
    folder = context.scratch / result.build_id
    fetch_files(context.blobs, result.artifacts, folder)
    return (recheck_project_wheel if job.own else recheck_binaries)(context, result, folder)

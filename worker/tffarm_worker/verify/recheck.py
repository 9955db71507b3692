"""Link-checking a stored result again, with the present checker. Nothing is compiled and no sandbox is opened."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from tffarm.farm.storage.blobs import BlobStore
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.plan import StoredResult
from tffarm.results import FailureKind
from tffarm_worker.context.build import BuildContext
from tffarm_worker.verify.binaries import Binaries, check_links, with_findings
from tffarm_worker.verify.verdicts import require_all_link


def fetch_artifacts(blobs: BlobStore, result: StoredResult, folder: Path) -> None:
    """Copy the result's artifacts into a new folder, or raise LostBlobError."""
    folder.mkdir(parents=True)
    for artifact in result.artifacts:
        (folder / artifact.name).parent.mkdir(parents=True, exist_ok=True)
        with blobs.open(artifact.sha256) as blob, (folder / artifact.name).open("wb") as file:
            shutil.copyfileobj(blob, file)


def recheck_binaries(context: BuildContext, result: StoredResult, folder: Path) -> dict[str, LinkCheck]:
    """Check artifacts that are binaries built against the result's TensorFlow, and return the reports by name."""
    if not result.artifacts:
        return {}
    assert result.tensorflow
    with context.journal.step("prepare", FailureKind.DEPENDENCY):
        release = context.unpack(result.tensorflow)
    with context.journal.step("link check", FailureKind.LINK_CHECK):
        binaries = Binaries.of_stored(folder, [artifact.name for artifact in result.artifacts], result.inputs)
        return complete_reports(check_links(binaries, release, context.plan.target.platform), result)


def complete_reports(checked: Mapping[str, LinkCheck], result: StoredResult) -> dict[str, LinkCheck]:
    """Add to each new report what only the build could find: its load test and the worker's warnings.

    Fail the build if one of the reports fails.
    """
    reports = {}
    for artifact in result.artifacts:
        new, old = checked[artifact.name], artifact.link_check
        known = {finding.code for finding in new.findings}
        kept = [finding for finding in old.findings if finding in result.warnings and finding.code not in known]
        reports[artifact.name] = with_findings(new, [*new.findings, *kept]).with_load_test(old.load_test)
    require_all_link(reports)
    return reports

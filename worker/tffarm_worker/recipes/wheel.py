"""The recipe of the kind `wheel`: other builds' libraries, packed for pip. The same libraries give the same bytes."""

import base64
import csv
import hashlib
import io
import json
import stat
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from tffarm.linkcheck.report import REVISION as CHECKER_REVISION
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.plan import StoredResult
from tffarm.model.wheels.compatibility import exclusions, python_specifier
from tffarm.model.wheels.job import WheelJob
from tffarm.op_loader.runtime import MANIFEST
from tffarm.results import FailureKind
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.verify.recheck import fetch_artifacts, recheck_binaries

_INIT = '''"""TensorFlow ops. `__all__` lists them, and `__libraries__` the files that were loaded."""

from ._loader import runtime as _runtime

globals().update(_runtime.load_package(__file__))
'''


def build(context: BuildContext, job: WheelJob) -> list[OutputFile]:
    report = _worst_report(context, job)
    path, info = context.scratch / job.filename, f"{job.module}-{job.version}.dist-info"
    with context.journal.step("pack the wheel", FailureKind.INFRASTRUCTURE), ZipFile(path, "w") as wheel:
        record = []
        for variant in job.variants:
            for name, sha256 in variant.files.items():
                context.journal.progress(f"Packing {variant.folder}/{name}")
                context.journal.note_input(f"{variant.folder}/{name}", sha256)
                with context.blobs.open(sha256) as library:
                    record.append(_add(wheel, f"{job.module}/{variant.folder}/{name}", library, 0o755))
        record += [_add(wheel, name, io.BytesIO(text.encode())) for name, text in _texts(job, info)]
        table = io.StringIO()
        csv.writer(table, lineterminator="\n").writerows([*record, (f"{info}/RECORD", "", "")])
        _add(wheel, f"{info}/RECORD", io.BytesIO(table.getvalue().encode()))
    return [OutputFile(job.filename, path, report)]


def recheck(context: BuildContext, result: StoredResult, folder: Path) -> dict[str, LinkCheck]:
    job = context.plan.job
    assert isinstance(job, WheelJob)
    return {job.filename: _worst_report(context, job)}


def _worst_report(context: BuildContext, job: WheelJob) -> LinkCheck:
    """Return the report that stands for the wheel: the first that is no pass, starting from the newest TensorFlow."""
    reports = [
        report.model_copy(update={"path": f"{variant.folder}/{name}"})
        for variant, result in zip(reversed(job.variants), reversed(job.results), strict=True)
        for name, report in _current_reports(context, result).items()
    ]
    return next((report for report in reports if report.verdict != "pass"), reports[0])


def _current_reports(context: BuildContext, result: StoredResult) -> dict[str, LinkCheck]:
    """Return the reports on one build's libraries, which are checked again if an older checker wrote them."""
    if result.checker >= CHECKER_REVISION:
        return {artifact.name: artifact.link_check for artifact in result.artifacts}
    folder = context.scratch / result.build_id
    fetch_artifacts(context.blobs, result, folder)
    return recheck_binaries(context, result, folder)


def _texts(job: WheelJob, info: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each file of the wheel that is not a library."""
    manifest = [{"folder": variant.folder, **variant.model_dump(exclude={"files"})} for variant in job.variants]
    releases = ", ".join(dict.fromkeys(variant.tensorflow for variant in job.variants))
    metadata = [
        "Metadata-Version: 2.1",
        f"Name: {job.name}",
        f"Version: {job.version}",
        f"Summary: Custom ops for TensorFlow {releases}",
        f"Requires-Python: {python_specifier(job.variants)}",
        f"Requires-Dist: {job.distribution}{job.specifier}",
        *(f"Requires-Dist: {job.distribution}{exclusion}" for exclusion in exclusions(job.variants)),
    ]
    about = ["Wheel-Version: 1.0", "Generator: tffarm", "Root-Is-Purelib: false"]
    yield f"{job.module}/__init__.py", _INIT
    yield f"{job.module}/_loader/__init__.py", ""
    for name in ("runtime.py", "fingerprint.py"):
        yield f"{job.module}/_loader/{name}", files("tffarm.op_loader").joinpath(name).read_text("utf-8")
    yield f"{job.module}/{MANIFEST}", json.dumps(manifest, indent=2) + "\n"
    yield f"{info}/METADATA", "\n".join(metadata) + "\n"
    yield f"{info}/WHEEL", "\n".join([*about, *(f"Tag: py3-none-{tag}" for tag in job.platform_tags)]) + "\n"


def _add(wheel: ZipFile, name: str, content: IO[bytes], mode: int = 0o644) -> tuple[str, str, int]:
    """Write one file into the wheel, and return its row of RECORD."""
    member = ZipInfo(name)
    member.compress_type, member.external_attr = ZIP_DEFLATED, (stat.S_IFREG | mode) << 16
    digest = hashlib.sha256()
    with wheel.open(member, "w") as file:
        while chunk := content.read(1 << 20):
            digest.update(chunk)
            file.write(chunk)
    return name, f"sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}", member.file_size

"""Packing libraries with the farm's loader, as the wheel of a tree that has no package of its own."""

import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

from tffarm.disk.digests import digest_of
from tffarm.errors import InvalidInputError
from tffarm.model.plan import StoredFile
from tffarm.model.wheel_request import WheelOptions
from tffarm.model.wheels.compatibility import exclusions, platform_tags, python_specifier, required_distribution
from tffarm.model.wheels.job import FIRST_VERSION, WheelJob
from tffarm.model.wheels.libraries import default_name, variant_of
from tffarm.op_loader.runtime import MANIFEST
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.wheel_writer import write_wheel

_INIT = '''"""TensorFlow ops. `__all__` lists them, and `__libraries__` the files that were loaded."""

from ._loader import runtime as _runtime

globals().update(_runtime.load_package(__file__))
'''


def pack_loader_wheel(context: BuildContext, job: WheelJob) -> Path:
    """Pack the job's libraries, which are in the store."""
    path, info = context.scratch / job.filename, f"{job.module}-{job.version}.dist-info"
    with write_wheel(path, info) as wheel:
        for variant in job.variants:
            for name, sha256 in variant.files.items():
                context.journal.progress(f"Packing {variant.folder}/{name}")
                with context.blobs.open(sha256) as library:
                    wheel.add(f"{job.module}/{variant.folder}/{name}", library, is_executable=True)
        for name, text in _texts(job, info):
            wheel.add(name, text)
    return path


def pack_trial_wheel(context: BuildContext, options: WheelOptions, outputs: Sequence[OutputFile]) -> tuple[Path, str]:
    """Pack the wheel that a stage's target would get alone, for its tests. Return it and the name of its module."""
    target = context.plan.target
    artifacts = [
        StoredFile(name=one.name, sha256=digest_of(one.path), size=one.path.stat().st_size, link_check=one.link_check)
        for one in outputs
        if one.link_check
    ]
    variant = variant_of(target, artifacts)
    if not variant.load:
        raise InvalidInputError("The build has no op library to put in a wheel.")
    job = WheelJob(
        name=options.name or default_name(variant),
        version=options.version or FIRST_VERSION,
        platform_tags=platform_tags(target.platform, [artifact.link_check.requires for artifact in artifacts]),
        distribution=options.distribution or required_distribution([target]),
        specifier=f"=={target.tensorflow}",
        variants=[variant],
        results=[],
    )
    return pack_loader_wheel(context, job), job.module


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

"""Making a project's wheel say which TensorFlow, Python and platform it is for."""

import re
from collections.abc import Mapping
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.package import PackageJob
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.report import Finding, LinkCheck
from tffarm.model.wheels.compatibility import abi_tag, platform_tags, with_local_version
from tffarm.results import Target
from tffarm.targets.environments import is_tensorflow
from tffarm_worker.context.journal import Journal
from tffarm_worker.packaging.project_wheel import ProjectWheel, set_header

_OF_PYTHON = re.compile(r"_?Py[A-Z_]\w+")


def describe_target(
    wheel: ProjectWheel,
    job: PackageJob,
    target: Target,
    reports: Mapping[str, LinkCheck],
    folder: Path,
    journal: Journal,
) -> None:
    """Set the wheel's local version, its requirement on TensorFlow and its tags. `folder` has its binaries."""
    if is_tensorflow(wheel.name):
        raise InvalidInputError(f"The package is named {wheel.name}, and would replace the TensorFlow that it needs.")
    version = with_local_version(Version(job.version) if job.version else wheel.version, target, job.distribution)
    set_header(wheel.metadata, "Version", str(version))
    set_header(wheel.metadata, "Requires-Dist", *_requirements(wheel, job.distribution, target.tensorflow, journal))
    is_for_one_python = any(_needs_its_python(folder / name, target) for name in reports)
    platforms = platform_tags(target.platform, [report.requires for report in reports.values()])
    pythons = [_extension_tag(wheel, job.environment.python)] if is_for_one_python else _plain_tags(target)
    set_header(wheel.about, "Tag", *(f"{python}-{platform}" for python in pythons for platform in platforms))
    set_header(wheel.about, "Root-Is-Purelib", "false")
    # Build numbers are the index's to give.
    set_header(wheel.about, "Build")


def _requirements(wheel: ProjectWheel, distribution: str, version: str, journal: Journal) -> list[str]:
    """Return the wheel's requirements, with the exact TensorFlow in place of whichever it names."""
    others, extras = [], set[str]()
    for text in wheel.requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            raise InvalidInputError(f"The package requires {text[:200]!r}, which is not valid.") from error
        if not is_tensorflow(requirement.name) or "extra" in str(requirement.marker):
            others.append(text)
            continue
        extras |= set() if requirement.marker else requirement.extras
        if not requirement.marker and not requirement.specifier.contains(version, prereleases=True):
            journal.warn(_overruled(text, version))
    wanted = f"[{','.join(sorted(extras))}]" if extras else ""
    return [f"{distribution}{wanted}=={version}", *others]


def _overruled(requirement: str, version: str) -> Finding:
    return Finding(
        code="requirement-replaced",
        severity="warning",
        message=f"The package requires {requirement}. Its wheel requires TensorFlow {version}, which it is built for.",
        fix="If the package does work there, widen its own requirement. A `test_command` would show that.",
    )


def _needs_its_python(path: Path, target: Target) -> bool:
    """Return whether a binary is an extension module, or is named as one and so is found by only one Python."""
    with read_binary(path, platform=target.platform) as binary:
        return ".cpython-" in path.name or any(_OF_PYTHON.fullmatch(imported.name) for imported in binary.imports)


def _extension_tag(wheel: ProjectWheel, python: str) -> str:
    stable = (re.match(r"cp3\d+-abi3(?=-)", str(tag)) for tag in wheel.about.get_all("Tag", []))
    return next((match[0] for match in stable if match), f"cp{python.replace('.', '')}-{abi_tag(python)}")


def _plain_tags(target: Target) -> list[str]:
    return [f"cp{python.replace('.', '')}-none" for python in target.pythons or ()] or ["py3-none"]

"""What the Python loader needs to know about a build: which files to load, and into which TensorFlow."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.plan import StoredFile
from tffarm.model.wheel_request import WheelOptions
from tffarm.model.wheels.job import Variant
from tffarm.op_loader.fingerprint import AS_ON_PYPI
from tffarm.results import Artifact, Build, Target


def is_op_library(name: str, report: LinkCheck) -> bool:
    """Return whether a project's binary is a shared library that links TensorFlow.

    It is not recognised by the ops that it registers, since a build for macOS has had no load test.
    """
    return name.endswith((".so", ".dylib")) and any(one.provider == "tensorflow" for one in report.dependencies)


def op_libraries(build: Build) -> list[Artifact]:
    return [one for one in build.artifacts if build.kind != "libtensorflow" and is_op_library(one.name, one.link_check)]


def representative(reports: Mapping[str, LinkCheck]) -> LinkCheck:
    """Return the report that stands for a wheel's binaries: the first with a warning, and an op library's if possible.

    A wheel counts as tested only if all of them were, so an untested one goes before a tested one.
    """

    def rank(name: str) -> tuple[bool, bool, bool]:
        report = reports[name]
        return report.test.status == "passed", report.verdict == "pass", not is_op_library(name, report)

    return reports[min(reports, key=rank)]


def variant_of(target: Target, artifacts: Sequence[Artifact | StoredFile]) -> Variant:
    """Describe a build for the loader. Raise if its op libraries conflict, since all are loaded into one process."""
    libraries = [one for one in artifacts if is_op_library(one.name, one.link_check)]
    reports = [library.link_check for library in libraries]
    conflicts = [one.message for report in reports for one in report.findings if one.code == "libraries-conflict"]
    if conflicts:
        raise InvalidInputError(
            f"The libraries for {target} cannot share one Python module. {conflicts[0]} "
            "Register each op and kernel in one library only, or build them apart by naming one in `libraries`."
        )
    fingerprints = [AS_ON_PYPI if report.tensorflow_abi is None else report.tensorflow_abi for report in reports]
    abi = {trait: value for fingerprint in fingerprints for trait, value in fingerprint.items()}
    return Variant(
        tensorflow=target.tensorflow,
        cuda=target.cuda,
        files={artifact.name: artifact.sha256 for artifact in artifacts},
        load=[library.name for library in libraries],
        ops=sorted({op.name for report in reports for op in report.load_test.ops if not op.kernels_only}),
        abi=abi,
        pythons=target.pythons if abi else None,
    )


def default_name(variant: Variant) -> str:
    """Name a loader wheel after its first library."""
    library = variant.load[0]
    try:
        return str(WheelOptions.parse({"name": PurePosixPath(library).stem.strip("_")}).name)
    except InvalidInputError as error:
        raise InvalidInputError(
            f"A wheel cannot be named after {library}. Give it a `name`: on the command line, --wheel-name."
        ) from error

"""What the Python loader needs to know about a build: which files to load, and into which TensorFlow."""

from tffarm.errors import InvalidInputError
from tffarm.model.wheels.job import Variant
from tffarm.op_loader.fingerprint import AS_ON_PYPI
from tffarm.results import Artifact, Build


def op_libraries(build: Build) -> list[Artifact]:
    """Return the build's op libraries: the shared libraries that link TensorFlow.

    They are not recognised by the ops that they register, since a build for macOS has had no load test.
    """
    return [
        artifact
        for artifact in build.artifacts
        if artifact.name.endswith((".so", ".dylib"))
        and build.kind != "libtensorflow"
        and any(dependency.provider == "tensorflow" for dependency in artifact.link_check.dependencies)
    ]


def variant_of(build: Build) -> Variant:
    """Describe a build for the loader. Raise if its op libraries conflict, since all are loaded into one process."""
    libraries = op_libraries(build)
    reports = [library.link_check for library in libraries]
    conflicts = [one.message for report in reports for one in report.findings if one.code == "libraries-conflict"]
    if conflicts:
        raise InvalidInputError(
            f"The libraries of build {build.id} cannot share one Python module. {conflicts[0]} "
            "Register each op and kernel in one library only, or build them apart by naming one in `libraries`."
        )
    fingerprints = [AS_ON_PYPI if report.tensorflow_abi is None else report.tensorflow_abi for report in reports]
    abi = {trait: value for fingerprint in fingerprints for trait, value in fingerprint.items()}
    return Variant(
        tensorflow=build.target.tensorflow,
        cuda=build.target.cuda,
        files={artifact.name: artifact.sha256 for artifact in build.artifacts},
        load=[library.name for library in libraries],
        ops=sorted({op.name for report in reports for op in report.load_test.ops if not op.kernels_only}),
        abi=abi,
        pythons=build.target.pythons if abi else None,
    )

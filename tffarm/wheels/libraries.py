"""Which of a build's files Python has to load."""

from tffarm.results import Artifact, Build


def op_libraries(build: Build) -> list[Artifact]:
    """Told by what they link, not by what they register, since a build for a Mac has had no load test."""
    return [
        artifact
        for artifact in build.artifacts
        if artifact.name.endswith((".so", ".dylib"))
        and build.kind != "libtensorflow"
        and any(dependency.provider == "tensorflow" for dependency in artifact.link_check.dependencies)
    ]

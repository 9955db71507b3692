"""Facts about TensorFlow's releases that are needed before, or without, their binaries."""

from tffarm.linkcheck import tables


def cxx_standard(version: str) -> int:
    """Return the C++ standard to compile with for a release, such as 17."""
    standards: dict[str, int] = tables.load("tensorflow")["standards"]
    release = tables.numbers(version)
    reached = [standard for first, standard in standards.items() if tables.numbers(first) <= release]
    return max(reached, default=min(standards.values()))


def is_test_op(name: str) -> bool:
    """Return whether TensorFlow's Python package has an op of this name for its own tests."""
    return name in tables.load("tensorflow")["test_ops"]

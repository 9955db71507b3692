"""Running Bazel in a box."""

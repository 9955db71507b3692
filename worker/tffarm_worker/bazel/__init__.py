"""Running Bazel in a sandbox."""

"""Resolving what a build is made against: TensorFlow releases, CUDA toolkits, Bazel versions and conda packages."""

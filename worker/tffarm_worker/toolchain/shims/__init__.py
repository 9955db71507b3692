"""Shims: what TensorFlow removed or renamed, supplied again to the sources that still use it."""

"""Compiling TensorFlow itself, by the path that its own continuous integration takes."""

"""Collecting a build's binaries, and packing libraries into archives."""

"""Compiling and linking plain sources, with caches that never change a result."""

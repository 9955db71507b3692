"""Compiling and linking an op from plain sources, with precompiled headers and an object cache."""

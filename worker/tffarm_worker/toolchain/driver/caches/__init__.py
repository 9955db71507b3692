"""Precompiled headers and the object cache, as far as they depend on a file and its flags.

The worker runs this code on a submitted tree, and the driver runs it on a sandbox's files.
"""

"""Entries of a tools folder, for tests of its eviction."""

import os
import time


def add(tools, name, size=100, evictable=True):
    return tools.ensure(f"kind/{name}", lambda f: (f / "file").write_bytes(bytes(size)), print, evictable=evictable)


def let_time_pass(root):
    """Backdate the entries by an hour, and each by a second more than the one after it."""
    for age, entry in enumerate(sorted(root.glob("v1/*/*"), reverse=True)):
        os.utime(entry, (time.time() - 3600 - age,) * 2)

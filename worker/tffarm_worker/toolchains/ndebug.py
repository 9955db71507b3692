"""Letting a user's code do without NDEBUG while TensorFlow's headers, whose classes differ without it, still see it."""

import re
from pathlib import Path

from tffarm.sources.tree import SourceTree
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.workshop import Workshop

_UNDEFINES = re.compile(rb"undef\s+NDEBUG\b")
# <assert.h> defines `assert` anew each time it is included.
_WRAPPER = """\
#ifdef NDEBUG
#include_next <{header}>
#else
#define NDEBUG 1
#include <assert.h>
#include_next <{header}>
#undef NDEBUG
#include <assert.h>
#endif
"""


def undefines_ndebug(tree: SourceTree) -> bool:
    return any(_UNDEFINES.search(tree.read(path)) for path in tree.files())


def ndebug_flags(shop: Workshop, release: UnpackedRelease) -> list[str]:
    """Flags to put before all others. They name a folder with a wrapper for each header of the release."""

    def make(folder: Path) -> None:
        for path in release.include_dir.rglob("*"):
            if path.is_file():
                header = path.relative_to(release.include_dir)
                (folder / header).parent.mkdir(parents=True, exist_ok=True)
                (folder / header).write_text(_WRAPPER.format(header=header), "utf-8")

    return ["-isystem", str(shop.path(shop.once(f"ndebug/{release.wheel.label}", make)))]

"""Letting a user's code do without NDEBUG while TensorFlow's headers, whose classes differ without it, still see it."""

import re
from pathlib import Path

from tffarm.sources.file_names import is_code
from tffarm.sources.tree import SourceTree
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.tools import BuildTools

_UNDEFINES = re.compile(rb"#\s*undef\s+NDEBUG\b")
_WRAPPER = """\
#ifdef NDEBUG
#include_next <{header}>
#else
#include <tffarm_enter.h>
#include_next <{header}>
#include <tffarm_leave.h>
#endif
"""
# <assert.h> defines `assert` anew each time it is included. TensorFlow defines its own asserts only once.
_CHECKS = ["DCHECK", *(f"DCHECK_{relation}" for relation in ("EQ", "NE", "LE", "LT", "GE", "GT")), "TF_DCHECK_OK"]
_ENTER = [
    *("#define NDEBUG 1", "#include <assert.h>", "#ifdef TFFARM_CHECKS_ARE_ON", "#undef TFFARM_CHECKS_ARE_ON"),
    *(f'#pragma pop_macro("{check}")' for check in _CHECKS),
    "#endif\n",
]
_LEAVE = [
    *("#undef NDEBUG", "#include <assert.h>", "#if defined DCHECK && defined CHECK_GE", "#define TFFARM_CHECKS_ARE_ON"),
    *(f'#pragma push_macro("{c}")\n#undef {c}\n#define {c} {c.replace("DCHECK", "CHECK")}' for c in _CHECKS),
    "#endif\n",
]


def undefines_ndebug(tree: SourceTree) -> bool:
    return any(_UNDEFINES.search(tree.read(path)) for path in tree.files() if is_code(path))


def prepare_ndebug_wrappers(tools: BuildTools, release: UnpackedRelease) -> str:
    """Return a folder to search before the release's headers. It has a wrapper for each, which defines NDEBUG."""

    def make(folder: Path) -> None:
        (folder / "tffarm_enter.h").write_text("\n".join(_ENTER))
        (folder / "tffarm_leave.h").write_text("\n".join(_LEAVE))
        for path in release.include_dir.rglob("*"):
            if path.is_file():
                header = path.relative_to(release.include_dir)
                (folder / header).parent.mkdir(parents=True, exist_ok=True)
                (folder / header).write_text(_WRAPPER.format(header=header), "utf-8")

    return str(tools.path(tools.derived("ndebug", release, make)))

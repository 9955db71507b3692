"""Telling what an earlier build wrote into a folder of sources from the prebuilt libraries that belong there."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

_LIBRARY_OR_WHEEL = re.compile(r".*\.(so(\.\d+)*|dylib|whl)")
_FOLDER_OF_A_MATRIX = re.compile(r"tensorflow-\d.*-(linux|macos)-\w+")


def earlier_outputs(sources: Path, fields: Mapping[str, object]) -> Callable[[Path], bool]:
    """Uploaded with the sources, they would make the next build miss the cache. What the request may link is kept."""
    request = json.dumps(fields, ensure_ascii=False) + _text(sources / "tffarm.toml")
    is_bazel = re.search(r"kind\W+bazel", request)
    links_by_name = re.search(r"\blink\b|-l\w|-Wl,", request)

    @cache
    def targets_in(folder: Path) -> list[str]:
        return re.findall(r"""name\s*=\s*["'](.+?)["']""", _text(folder / "BUILD") + _text(folder / "BUILD.bazel"))

    def is_output(path: Path) -> bool:
        if not _LIBRARY_OR_WHEEL.fullmatch(path.name):
            return False
        if _FOLDER_OF_A_MATRIX.fullmatch(path.parent.name):
            return True
        if is_bazel:
            # A glob can take in any file, so only a target's own name gives an output away.
            return any(path.name in targets_in(folder) for folder in {sources.absolute(), path.parent})
        # A prebuilt library may be linked by its short name, or needed by another.
        return path.name not in request and not (links_by_name and path.name.startswith("lib"))

    return is_output


def _text(file: Path) -> str:
    return file.read_text("utf-8", "replace") if file.is_file() else ""

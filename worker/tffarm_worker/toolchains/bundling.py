"""The other projects' shared libraries that travel with an op. TensorFlow's, the system's and CUDA's never do."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY, known_library
from tffarm.plan import LibraryPlan
from tffarm.sources.tree import SourceTree
from tffarm_worker.workshop import Workshop

_FILE_NAME = re.compile(r"(?:@rpath/|@loader_path/)?(\w[\w .+-]{0,200})")
_SHARED = re.compile(r".*\.(so(\.\d+)*|dylib)")
# Known to the link check as the system's, but not on every system.
_OPTIONAL_RUNTIMES = re.compile(r"lib(z|gomp|atomic)\.so")


def bundle(shop: Workshop, tree: SourceTree, library: LibraryPlan, op: Path) -> list[Path]:
    """Put beside `op` whatever it needs, however indirectly, of the library's packages and prebuilt files."""
    platform = shop.plan.target.platform
    added, waiting = [], [op]
    while waiting:
        with read_binary(waiting.pop(), platform=platform) as binary:
            names = [match[1] for needed in binary.needed if (match := _FILE_NAME.fullmatch(needed))]
        for name in filter(_may_travel, names):
            if not (op.parent / name).exists() and (content := next(_find(shop, tree, library, name), None)):
                (op.parent / name).write_bytes(content)
                added.append(op.parent / name)
                waiting.append(op.parent / name)
    return added


def _may_travel(name: str) -> bool:
    known = known_library(name) or TENSORFLOW_LIBRARY.match(name) or name.startswith("libc++")
    return not known or bool(_OPTIONAL_RUNTIMES.match(name))


def _find(shop: Workshop, tree: SourceTree, library: LibraryPlan, name: str) -> Iterator[bytes]:
    prebuilt = [path for path in library.prebuilt if _SHARED.fullmatch(path)]
    for path in prebuilt:
        if tree.has_file(beside := posixpath.join(posixpath.dirname(path), name)):
            yield tree.read(beside)
    for path in prebuilt:
        copy = shop.scratch / "prebuilt"
        copy.write_bytes(tree.read(path))
        with read_binary(copy, platform=shop.plan.target.platform, name=path) as binary:
            soname = binary.soname or ""
        if posixpath.basename(soname) == name:
            yield tree.read(path)
    for packages in library.packages:
        prefix = shop.packages(packages)
        if (file := prefix / "lib" / name).is_file() and file.resolve().is_relative_to(prefix):
            yield file.read_bytes()

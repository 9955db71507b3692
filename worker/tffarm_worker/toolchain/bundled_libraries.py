"""The other projects' shared libraries that travel with an op. TensorFlow's, the system's and CUDA's never do."""

import hashlib
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY, known_library
from tffarm.model.plan import LibraryPlan
from tffarm.results import FailureKind
from tffarm.sources.file_names import SHARED_LIBRARY
from tffarm.sources.tree import SourceTree
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import BuildFailedError, failed

_FILE_NAME = re.compile(r"(?:@rpath/|@loader_path/)?(\w[\w .+-]{0,200})")
# Known to the link check as the system's, but not on every system.
_OPTIONAL_RUNTIMES = re.compile(r"lib(z|gomp|atomic)\.so")


@dataclass(frozen=True)
class _Origin:
    description: str
    digest: str | None
    """None for a library that this build makes."""


class Bundle:
    """The shared libraries of one build. They share a folder and a process, so each name stands for one file."""

    def __init__(self, context: BuildContext, tree: SourceTree, libraries: Sequence[LibraryPlan]) -> None:
        self._context = context
        self._tree = tree
        self._origins = {f"{one.name}.so": _Origin(f"the request's library {one.name}", None) for one in libraries}
        paths = dict.fromkeys(
            path for library in libraries for path in library.prebuilt if SHARED_LIBRARY.fullmatch(path)
        )
        self.sonames = {path: self._soname(path) for path in paths}
        """Of each prebuilt shared library that is linked, by its path in the tree."""
        for path in paths:
            self._claim(self._needed_name(path), path, tree.read(path))
        for path in {path for library in libraries for path in library.prebuilt}:
            context.journal.note_input(f"linked/{tree.resolve(path)}", hashlib.sha256(tree.read(path)).hexdigest())

    def add_needs(self, library: LibraryPlan, op: Path) -> list[Path]:
        """Put beside `op` whatever it needs, however indirectly, of the library's packages and prebuilt files."""
        added: list[Path] = []
        # Each binary to read, with its path in the tree if it has one.
        waiting: list[tuple[Path, str | None]] = [(op, None)]
        seen = set()
        while waiting:
            file, needed_by = waiting.pop()
            with read_binary(file, platform=self._context.plan.target.platform) as binary:
                names = [match[1] for needed in binary.needed if (match := _FILE_NAME.fullmatch(needed))]
            for name in filter(_may_travel, names):
                path = self._in_tree(library, name, needed_by)
                content = self._tree.read(path) if path else self._in_packages(library, name)
                if not content or (name, path) in seen:
                    continue
                seen.add((name, path))
                self._claim(name, path or f"the {name} of {library.name}'s packages", content)
                copy = op.parent / name
                if not copy.exists():
                    copy.write_bytes(content)
                    self._context.journal.note_input(f"bundled/{name}", hashlib.sha256(content).hexdigest())
                    added.append(copy)
                waiting.append((copy, path))
        return added

    def _in_tree(self, library: LibraryPlan, name: str, needed_by: str | None) -> str | None:
        """The file beside the prebuilt library that needs it, or the one that was linked, or one beside those."""
        linked = [path for path in library.prebuilt if path in self.sonames]
        paths = [posixpath.join(posixpath.dirname(needed_by), name)] if needed_by else []
        paths += [path for path in linked if self._needed_name(path) == name]
        if not self._is_made(name):
            paths += [posixpath.join(posixpath.dirname(path), name) for path in linked]
        return next(filter(self._tree.has_file, paths), None)

    def _in_packages(self, library: LibraryPlan, name: str) -> bytes | None:
        for prefix in [] if self._is_made(name) else map(self._context.tools.packages, library.packages):
            if (file := prefix / "lib" / name).is_file() and file.resolve().is_relative_to(prefix):
                return file.read_bytes()
        return None

    def _is_made(self, name: str) -> bool:
        return name in self._origins and not self._origins[name].digest

    def _claim(self, name: str, description: str, content: bytes) -> None:
        origin = _Origin(description, hashlib.sha256(content).hexdigest())
        first = self._origins.setdefault(name, origin)
        if first.digest != origin.digest:
            raise same_name_error(first.description, description, name)

    def _needed_name(self, path: str) -> str:
        return posixpath.basename(self.sonames[path] or path)

    def _soname(self, path: str) -> str | None:
        copy = self._context.scratch / "prebuilt"
        copy.write_bytes(self._tree.read(path))
        with read_binary(copy, platform=self._context.plan.target.platform, name=path) as binary:
            return binary.soname


def same_name_error(first: str, second: str, name: str) -> BuildFailedError:
    return failed(
        FailureKind.LINK,
        f"Two different libraries would both be loaded as {name}: {first} and {second}. A process holds only one of a "
        "name. Link just one, or give one another file name and soname (`patchelf --set-soname`).",
    )


def _may_travel(name: str) -> bool:
    known = known_library(name) or TENSORFLOW_LIBRARY.match(name) or name.startswith("libc++")
    return not known or bool(_OPTIONAL_RUNTIMES.match(name))

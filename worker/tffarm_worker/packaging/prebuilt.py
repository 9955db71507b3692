"""Finding the prebuilt libraries that an op needs, in its sources and its packages."""

import hashlib
import posixpath
import re
from collections.abc import Iterator, Sequence

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import known_library
from tffarm.model.plan import LibraryPlan
from tffarm.sources.file_names import SHARED_LIBRARY
from tffarm.sources.tree import SourceTree
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.packaging.collection import Collection, Prebuilt, name_clash

# The link check knows these as the system's, but not every system has them.
_OPTIONAL_RUNTIMES = re.compile(r"lib(z|gomp|atomic)\.so")


class PrebuiltLibraries:
    """The shared libraries that may be delivered with a request's ops. The system's and CUDA's never are."""

    def __init__(
        self, collection: Collection, tree: SourceTree, tools: BuildTools, libraries: Sequence[LibraryPlan]
    ) -> None:
        """Reserve the name of every library that is built or linked, so that a clash shows before any compiling."""
        self._collection = collection
        self._tree = tree
        self._tools = tools
        self._copies: dict[str, Prebuilt] = {}
        self.sonames: dict[str, str | None] = {}
        """The soname of each prebuilt shared library that is linked, by its path in the tree."""
        for library in libraries:
            collection.add_built(f"{library.name}.so", f"the request's library {library.name}")
        for name in (name for library in libraries for name in library.link):
            for file in (f"{name}.so", f"lib{name}.so"):
                if len(built := collection.built_as(file)) > 1:
                    raise name_clash(file, built[0], built[1])
        for path in dict.fromkeys(path for library in libraries for path in library.prebuilt):
            tools.journal.note_input(f"linked/{tree.resolve(path)}", hashlib.sha256(tree.read(path)).hexdigest())
            if SHARED_LIBRARY.fullmatch(path):
                with read_binary(self._copy(path).file, platform=collection.platform, name=path) as binary:
                    self.sonames[path] = binary.soname
                collection.claim(self._needed_name(path), self._copy(path))

    def bundle_for(self, library: LibraryPlan) -> None:
        """Add to the collection what a linked library needs of its packages and of the sources."""

        def find(name: str, needed_by: Prebuilt | None) -> list[Prebuilt]:
            if not may_be_bundled(name):
                return []
            found = next(self._in_tree(library, name, needed_by), None) or next(self._in_packages(library, name), None)
            return [found] if found and found.file.stat().st_size else []

        self._collection.bundle_dependencies(f"{library.name}.so", find)

    def _in_tree(self, library: LibraryPlan, name: str, needed_by: Prebuilt | None) -> Iterator[Prebuilt]:
        """Yield the file beside the library that needs it, then the one that was linked, then any beside those."""
        linked = [path for path in library.prebuilt if path in self.sonames]
        paths = []
        if needed_by and needed_by.origin in self._copies:
            paths.append(posixpath.join(posixpath.dirname(needed_by.origin), name))
        paths += [path for path in linked if self._needed_name(path) == name]
        if not self._collection.built_as(name):
            paths += [posixpath.join(posixpath.dirname(path), name) for path in linked]
        return map(self._copy, filter(self._tree.has_file, paths))

    def _in_packages(self, library: LibraryPlan, name: str) -> Iterator[Prebuilt]:
        if self._collection.built_as(name):
            return
        for prefix in map(self._tools.packages, library.packages):
            file = prefix / "lib" / name
            if file.is_file() and file.resolve().is_relative_to(prefix):
                yield Prebuilt(f"the {name} of {library.name}'s packages", file)

    def _needed_name(self, path: str) -> str:
        return posixpath.basename(self.sonames[path] or path)

    def _copy(self, path: str) -> Prebuilt:
        """Return a library of the sources as a file of this machine."""
        if path not in self._copies:
            file = self._collection.new_scratch_file("library")
            file.write_bytes(self._tree.read(path))
            self._copies[path] = Prebuilt(path, file)
        return self._copies[path]


def may_be_bundled(name: str) -> bool:
    """Return whether a library of this name is one that a user's machine cannot be expected to have."""
    is_provided = known_library(name) or name.startswith("libc++")
    return not is_provided or bool(_OPTIONAL_RUNTIMES.match(name))

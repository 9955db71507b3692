"""Deciding which shared libraries and earlier outputs in a folder are inputs of the next build."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from pathlib import Path

from tffarm.client.output_records import OutputRecords
from tffarm.client.packing.mentions import Mentions, read_text
from tffarm.errors import InvalidInputError
from tffarm.model.names import is_target_folder
from tffarm.sources.file_names import SHARED_LIBRARY

_WHEEL_OF_A_TARGET = re.compile(r"[^-]+-[^-]+\+([^-]*\.)?tf\d[^-]*-.+\.whl")
"""The file name of a project's own wheel from a farm, whose local version names its TensorFlow."""


class Prebuilt:
    """Finds the binaries to leave out of an upload.

    An earlier output would make the next build miss the cache, and could be linked in place of its original. Outputs
    are recognised by their download records. A library with no record is left out too, unless the request may link it
    or a linked library needs it.
    """

    def __init__(self, top: Path, mentions: Mentions) -> None:
        self._top = top
        self._mentions = mentions
        self._records = OutputRecords()
        self._has_records = cache(self._records.has_any_in)
        self._record = cache(lambda path: self._records.find(path) if self._has_records(path.parent) else None)
        self.needed: set[str] = set()
        """The dependencies (DT_NEEDED) of the linked libraries, except those that are the soname of one of them."""

    def is_output(self, path: Path) -> bool:
        is_library = bool(SHARED_LIBRARY.fullmatch(path.name))
        folders = [self._top.name, *path.relative_to(self._top).parent.parts] if self._top in path.parents else []
        is_in_target_folder = is_library and any(map(is_target_folder, folders))
        return bool(self._record(path) or is_in_target_folder or _WHEEL_OF_A_TARGET.fullmatch(path.name))

    def unused(self, files: Collection[Path], included: Collection[Path]) -> set[Path]:
        """Return the files to leave out. `included` are those that a negated pattern in a .tffarmignore includes."""
        candidates = {
            path
            for path in files
            if SHARED_LIBRARY.fullmatch(path.name) or path.name.endswith(".whl") or self.is_output(path)
        }
        mentioned = {path.parent.resolve() / path.name for path in self._mentions.paths if candidates}
        wanted = {*included, *self._mentions.command_libraries}
        used = {path for path in candidates if path in mentioned or (path in wanted and not self.is_output(path))}
        if self._mentions.has_command:
            # Its build files may link any library, by rules that only they know.
            return {path for path in candidates - used if self.is_output(path)}
        if self._mentions.is_package:
            # Its backend may link or ship any library. A wheel is what that backend made earlier.
            return {path for path in candidates - used if self.is_output(path) or path.suffix == ".whl"}
        if self._mentions.is_bazel:
            return {path for path in candidates - used if self.is_output(path) or self._is_named_as_a_target(path)}

        own, built = defaultdict(list), defaultdict(list)
        for path in files:
            if path not in candidates or not self.is_output(path):
                own[path.name].append(path)
            elif (record := self._record(path)) and not record.is_copy:
                built[path.name].append(path)

        def named(name: str) -> list[Path]:
            """Return the files with this name. An earlier output counts only if the user has no such library."""
            has_archive = f"{posixpath.splitext(name)[0]}.a" in own
            return own.get(name) or ([] if has_archive else built.get(name, []))

        names, provided, read = {path.name for path in candidates}, set[str](), set[Path]()
        while True:
            used |= {path for name in names if self._mentions.may_link(name) for path in named(name)}
            if used == read:
                used |= {path for name in self.needed - provided for path in named(name)}
            if used == read:
                self.needed -= provided
                return candidates - used
            provided |= {self._read(path) for path in used - read}
            read |= used

    def _read(self, library: Path) -> str:
        """Add a library's dependencies to `needed`, and return its soname."""
        from tffarm.linkcheck.binary import read_binary
        from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY

        try:
            with read_binary(library) as binary:
                needed = map(posixpath.basename, binary.needed)
                self.needed.update(name for name in needed if not TENSORFLOW_LIBRARY.match(name))
                return posixpath.basename(binary.soname or library.name)
        except InvalidInputError:
            # It may be a linker script, which names the real library.
            self._mentions.add_words(read_text(library))
            return library.name

    def _is_named_as_a_target(self, path: Path) -> bool:
        """Return whether a file has a Bazel target's name, the only sign of an output that has no record.

        That no BUILD file names a file proves nothing, since a glob can match it.
        """
        return path in self._mentions.targets or self._top / path.name in self._mentions.targets

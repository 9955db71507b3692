"""Collecting a build's binaries in one tree of folders, with the prebuilt libraries that they need."""

import posixpath
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from tffarm.disk.digests import digest_of
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY
from tffarm.model.artifact_names import FILE_NAME
from tffarm.platforms import Platform
from tffarm.results import FailureKind
from tffarm_worker.context.failures import BuildFailedError, failed
from tffarm_worker.context.journal import Journal
from tffarm_worker.verify.binaries import Binaries, bundled_input

_NEEDED_NAME = re.compile(rf"(?:@rpath/|@loader_path/)?({FILE_NAME.pattern})")


@dataclass(frozen=True)
class Prebuilt:
    """A shared library that the build did not make."""

    origin: str
    """Where it comes from, as a message to the user says it."""
    file: Path


Finder = Callable[[str, Prebuilt | None], Iterable[Prebuilt]]
"""Yields what could be loaded under a name, given the prebuilt library that needs it, or None for a built binary."""


class Collection:
    """The binaries of one build, each named by its path in `folder`.

    They share a process, so a file name that one of them needs must stand for one library. A prebuilt library is put
    beside each built binary that needs it.
    """

    def __init__(self, folder: Path, platform: Platform, journal: Journal) -> None:
        self.folder = folder
        self.platform = platform
        self._journal = journal
        self._built: dict[str, str] = {}
        self._claims: dict[str, Prebuilt] = {}
        self._bundled: list[str] = []
        self._needed: dict[str, list[str]] = {}

    @property
    def binaries(self) -> Binaries:
        return Binaries(folder=self.folder, built=list(self._built), bundled=list(self._bundled))

    def add_built(self, name: str, origin: str) -> None:
        """Record a binary that the build makes. The caller puts its file in the folder."""
        self._built[name] = origin

    def built_as(self, file_name: str) -> list[str]:
        """Return the built binaries that have this file name, in whatever folder."""
        return [name for name in self._built if posixpath.basename(name) == file_name]

    def new_scratch_file(self, name: str) -> Path:
        """Return an unused path with this file name, beside the folder, for a library that may not be delivered."""
        return Path(mkdtemp(dir=self.folder.parent), name)

    def claim(self, name: str, library: Prebuilt) -> None:
        """Reserve a name for a prebuilt library, or fail the build if a different binary has it."""
        first = self._claims.setdefault(name, library)
        if built := self.built_as(name):
            raise name_clash(name, self._built[built[0]], library.origin)
        if first.file != library.file and digest_of(first.file) != digest_of(library.file):
            raise name_clash(name, first.origin, library.origin)

    def bundle_dependencies(self, binary: str, find: Finder) -> None:
        """Add every prebuilt library that a built binary needs, however indirectly. TensorFlow's are never added."""
        waiting: list[Prebuilt | None] = [None]
        seen = set()
        needed = self._needed[binary] = []
        while waiting:
            needed_by = waiting.pop()
            for name in self._needed_names(needed_by.file if needed_by else self.folder / binary):
                needed.append(name)
                for library in find(name, needed_by):
                    if (name, library) not in seen:
                        seen.add((name, library))
                        self._bundle(posixpath.join(posixpath.dirname(binary), name), library)
                        waiting.append(library)

    def siblings(self, binary: str) -> list[str]:
        """Return the built libraries that a built binary needs, for its `run_path`. Bundle its dependencies first.

        Of several copies of a library, the nearest is chosen. Libraries of that name that differ fail the build.
        """
        siblings = []
        for name in dict.fromkeys(self._needed[binary]):
            copies = sorted(self.built_as(name), key=lambda copy: -len(posixpath.commonpath([binary, copy])))
            for other in copies[1:]:
                if digest_of(self.folder / other) != digest_of(self.folder / copies[0]):
                    raise name_clash(name, copies[0], other)
            siblings += copies[:1]
        return siblings

    def _needed_names(self, file: Path) -> list[str]:
        with read_binary(file, platform=self.platform) as binary:
            names = [match[1] for match in map(_NEEDED_NAME.fullmatch, binary.needed) if match]
        return [name for name in names if not TENSORFLOW_LIBRARY.match(name)]

    def _bundle(self, name: str, library: Prebuilt) -> None:
        self.claim(posixpath.basename(name), library)
        if name not in self._bundled:
            self._bundled.append(name)
            shutil.copyfile(library.file, self.folder / name)
            self._journal.note_input(bundled_input(name), digest_of(library.file))


def name_clash(name: str, first: str, second: str) -> BuildFailedError:
    """Return the error for two libraries, described by their origins, that would be loaded under one name."""
    return failed(
        FailureKind.LINK,
        f"Two different libraries would both be loaded as {name}: {first} and {second}. A process holds only one of a "
        "name. Link just one, or give one another file name and soname (`patchelf --set-soname`).",
    )

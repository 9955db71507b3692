"""Collecting a build's binaries in one folder, with the prebuilt libraries that they need."""

import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from tffarm.disk.digests import digest_of
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY
from tffarm.platforms import Platform
from tffarm.results import FailureKind
from tffarm_worker.context.failures import failed
from tffarm_worker.context.journal import Journal
from tffarm_worker.verify.binaries import Binaries, bundled_input

ARTIFACT_NAME = re.compile(r"\w[\w .+@=,-]{0,200}")

_NEEDED_NAME = re.compile(rf"(?:@rpath/|@loader_path/)?({ARTIFACT_NAME.pattern})")


@dataclass(frozen=True)
class Prebuilt:
    """A shared library that the build did not make."""

    origin: str
    """Where it comes from, as a message to the user says it."""
    file: Path


Finder = Callable[[str, Prebuilt | None], Iterable[Prebuilt]]
"""Yields what could be loaded under a name, given the prebuilt library that needs it, or None for a built binary."""


class Collection:
    """The binaries of one build. They share a folder and a process, so each name stands for one file."""

    def __init__(self, folder: Path, platform: Platform, journal: Journal) -> None:
        self.folder = folder
        self.platform = platform
        self._journal = journal
        self._built: dict[str, str] = {}
        self._claims: dict[str, Prebuilt] = {}
        self._bundled: list[str] = []

    @property
    def binaries(self) -> Binaries:
        return Binaries(folder=self.folder, built=list(self._built), bundled=list(self._bundled))

    def add_built(self, name: str, origin: str) -> None:
        """Record a binary that the build makes. The caller puts its file in the folder."""
        self._built[name] = origin

    def is_built(self, name: str) -> bool:
        return name in self._built

    def new_scratch_file(self, name: str) -> Path:
        """Return an unused path with this file name, beside the folder, for a library that may not be delivered."""
        return Path(mkdtemp(dir=self.folder.parent), name)

    def claim(self, name: str, library: Prebuilt) -> None:
        """Reserve a name for a prebuilt library, or fail the build if a different binary has it."""
        first = self._claims.setdefault(name, library)
        if name in self._built or (first.file != library.file and digest_of(first.file) != digest_of(library.file)):
            raise failed(
                FailureKind.LINK,
                f"Two different libraries would both be loaded as {name}: {self._built.get(name, first.origin)} and "
                f"{library.origin}. A process holds only one of a name. Link just one, or give one another file name "
                "and soname (`patchelf --set-soname`).",
            )

    def bundle_dependencies(self, binary: str, find: Finder) -> None:
        """Add every prebuilt library that a built binary needs, however indirectly. TensorFlow's are never added."""
        waiting: list[Prebuilt | None] = [None]
        seen = set()
        while waiting:
            needed_by = waiting.pop()
            for name in self._needed_names(needed_by.file if needed_by else self.folder / binary):
                for library in find(name, needed_by):
                    if (name, library) not in seen:
                        seen.add((name, library))
                        self._bundle(name, library)
                        waiting.append(library)

    def _needed_names(self, file: Path) -> list[str]:
        with read_binary(file, platform=self.platform) as binary:
            names = [match[1] for match in map(_NEEDED_NAME.fullmatch, binary.needed) if match]
        return [name for name in names if not TENSORFLOW_LIBRARY.match(name)]

    def _bundle(self, name: str, library: Prebuilt) -> None:
        self.claim(name, library)
        if name not in self._bundled:
            self._bundled.append(name)
            shutil.copyfile(library.file, self.folder / name)
            self._journal.note_input(bundled_input(name), digest_of(library.file))

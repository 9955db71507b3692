"""The user's part of a link's command line: linker flags, prebuilt libraries, and the libraries of packages."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path, PurePosixPath

from tffarm.disk.tar import Link
from tffarm.model.plan import LibraryPlan
from tffarm.platforms import Platform
from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.registrars import THIN_ARCHIVE, registrars
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.toolchain.driver.linker import dialect_of
from tffarm_worker.verify.binaries import OUTPUTS

_WITHOUT_SONAME = "prebuilt"


class LinkInputs:
    """Spells a library's own inputs for the linker, which runs in the sources' folder, where the user's paths start."""

    def __init__(
        self,
        shell: Shell,
        tree: SourceTree,
        platform: Platform,
        sonames: Mapping[str, str | None],
        journal: Journal,
        scratch: Path,
    ) -> None:
        """`sonames` are those of the prebuilt shared libraries, by path."""
        self._shell = shell
        self._tree = tree
        self._journal = journal
        self._scratch = scratch
        self._dialect = dialect_of(platform)
        self._nameless = {path for path, soname in sonames.items() if not soname and self._dialect.records_paths}
        self._extracted = 0
        shell.copy_into(
            {f"{_WITHOUT_SONAME}/{Path(path).name}": Link(f"../{SOURCES}/{path}") for path in self._nameless}
        )

    def words(self, library: LibraryPlan, siblings: Mapping[str, str]) -> list[str]:
        """Return a library's flags and inputs, given the result of `siblings_of`."""
        outputs = {flag: str(PurePosixPath("..", OUTPUTS, name)) for flag, name in siblings.items()}
        listed = [*(f"./{path}" for path in library.prebuilt), *(f"-l{name}" for name in library.link)]
        given = [*library.link_flags, *(word for word in listed if word not in library.link_flags)]
        paths = {f"./{path}": path for path in library.prebuilt}
        whole = _taken_whole(given)
        archives = [path for word, path in paths.items() if word.endswith(".a") and word not in whole]
        words = [member for archive in archives for member in self._registrars(archive)]
        for word in given:
            words += self._prebuilt(paths[word]) if word in paths else [outputs.get(word, word)]
        # A flag such as -Bstatic must not hold for the libraries that the driver adds.
        return [*self._dialect.push_state, *words, *self._dialect.pop_state]

    def _prebuilt(self, path: str) -> list[str]:
        """Name a prebuilt library. One without a soname is named by `-l:`, or its path would be recorded in the op."""
        return [f"-L../{_WITHOUT_SONAME}", f"-l:{Path(path).name}"] if path in self._nameless else [f"./{path}"]

    def _registrars(self, path: str) -> list[str]:
        """Return the inputs that keep the ops and kernels that a static library registers."""
        archive = self._tree.read(path)
        if archive.startswith(THIN_ARCHIVE) and self._dialect.reads_thin_archives:
            return ["-Wl,--whole-archive", f"./{path}", "-Wl,--no-whole-archive"]
        members = {}
        for member in registrars(archive):
            self._extracted += 1
            name = f"registrar-{self._extracted}.o"
            members[name] = self._scratch / name
            members[name].write_bytes(member)
        if members:
            self._journal.progress(f"Linking the members of {path} that register ops or kernels: {len(members)}")
        self._shell.copy_into(members)
        return [f"../{name}" for name in members]


def siblings_of(library: LibraryPlan, linked: Iterable[str]) -> dict[str, str]:
    """Return those of the request's `linked` libraries that this one links, by the `-l` flag that names each."""
    by_file_name = {posixpath.basename(name): name for name in linked}
    return {
        f"-l{name}": by_file_name[file]
        for name in library.link
        for file in (f"lib{name}.so", f"{name}.so")
        if file in by_file_name
    }


def _taken_whole(words: Sequence[str]) -> set[str]:
    """Return the static libraries of which the user's flags have the linker take every member."""
    whole, is_on = set(), "-Wl,-all_load" in words
    for previous, word in pairwise(["", *words]):
        if word.endswith("-whole-archive"):
            is_on = not word.endswith("-no-whole-archive")
        elif is_on or previous == "-Wl,-force_load":
            whole.add(word)
    return whole

"""The user's part of a link's command line: linker flags, prebuilt libraries, and the libraries of packages."""

from collections.abc import Container, Mapping, Sequence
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

    def words(self, library: LibraryPlan, linked: Container[str]) -> list[str]:
        """Return a library's flags and inputs. `linked` names the request's libraries that are linked already."""
        listed = [*(f"./{path}" for path in library.prebuilt), *(f"-l{name}" for name in library.link)]
        given = [*library.link_flags, *(word for word in listed if word not in library.link_flags)]
        paths = {f"./{path}": path for path in library.prebuilt}
        whole = _taken_whole(given)
        archives = [path for word, path in paths.items() if word.endswith(".a") and word not in whole]
        words = [member for archive in archives for member in self._registrars(archive)]
        for word in given:
            words += self._prebuilt(paths[word]) if word in paths else [self._sibling(word, linked) or word]
        # A flag such as -Bstatic must not hold for the libraries that the driver adds.
        return [*self._dialect.push_state, *words, *self._dialect.pop_state]

    def _prebuilt(self, path: str) -> list[str]:
        """Name a prebuilt library. One without a soname is named by `-l:`, or its path would be recorded in the op."""
        return [f"-L../{_WITHOUT_SONAME}", f"-l:{Path(path).name}"] if path in self._nameless else [f"./{path}"]

    def _sibling(self, word: str, linked: Container[str]) -> str | None:
        names = (f"{word[2:]}.so", f"lib{word[2:]}.so") if word.startswith("-l") else ()
        return next((str(PurePosixPath("..", OUTPUTS, name)) for name in names if name in linked), None)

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


def _taken_whole(words: Sequence[str]) -> set[str]:
    """Return the static libraries of which the user's flags have the linker take every member."""
    whole, is_on = set(), "-Wl,-all_load" in words
    for previous, word in pairwise(["", *words]):
        if word.endswith("-whole-archive"):
            is_on = not word.endswith("-no-whole-archive")
        elif is_on or previous == "-Wl,-force_load":
            whole.add(word)
    return whole

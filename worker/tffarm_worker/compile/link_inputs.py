"""The user's part of a link's command line: linker flags, prebuilt libraries, and the libraries of packages."""

from collections.abc import Container, Mapping, Sequence
from itertools import pairwise
from pathlib import Path, PurePosixPath

from tffarm.disk.tar import Link
from tffarm.model.plan import LibraryPlan
from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.registrars import THIN_ARCHIVE, registrars
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.verify.binaries import OUTPUTS

_WITHOUT_SONAME = "prebuilt"


class LinkInputs:
    """The linker runs in the sources' folder, where the paths in a user's flags start."""

    def __init__(
        self, context: BuildContext, shell: Shell, tree: SourceTree, sonames: Mapping[str, str | None]
    ) -> None:
        """`sonames` are those of the prebuilt shared libraries, by path."""
        self._context = context
        self._shell = shell
        self._tree = tree
        self._is_macos = context.plan.target.platform.is_macos
        self._nameless = {path for path, soname in sonames.items() if not soname and not self._is_macos}
        self._extracted = 0
        shell.copy_into(
            {f"{_WITHOUT_SONAME}/{Path(path).name}": Link(f"../{SOURCES}/{path}") for path in self._nameless}
        )

    def words(self, library: LibraryPlan, linked: Container[str]) -> list[str]:
        """`linked` are the file names of the request's libraries that are there already."""
        listed = [*(f"./{path}" for path in library.prebuilt), *(f"-l{name}" for name in library.link)]
        given = [*library.link_flags, *(word for word in listed if word not in library.link_flags)]
        paths = {f"./{path}": path for path in library.prebuilt}
        whole = _taken_whole(given)
        archives = [path for word, path in paths.items() if word.endswith(".a") and word not in whole]
        words = [member for archive in archives for member in self._registrars(archive)]
        for word in given:
            words += self._prebuilt(paths[word]) if word in paths else [self._sibling(word, linked) or word]
        # Such as -Bstatic must not hold for the farm's own libraries, which follow.
        return words if self._is_macos else ["-Wl,--push-state", *words, "-Wl,--pop-state"]

    def _prebuilt(self, path: str) -> list[str]:
        """Given by its path, a shared library without a soname would be recorded under that path."""
        return [f"-L../{_WITHOUT_SONAME}", f"-l:{Path(path).name}"] if path in self._nameless else [f"./{path}"]

    def _sibling(self, word: str, linked: Container[str]) -> str | None:
        names = (f"{word[2:]}.so", f"lib{word[2:]}.so") if word.startswith("-l") else ()
        return next((str(PurePosixPath("..", OUTPUTS, name)) for name in names if name in linked), None)

    def _registrars(self, path: str) -> list[str]:
        """The inputs that keep what a static library registers."""
        archive = self._tree.read(path)
        if archive.startswith(THIN_ARCHIVE) and not self._is_macos:
            return ["-Wl,--whole-archive", f"./{path}", "-Wl,--no-whole-archive"]
        members = {}
        for member in registrars(archive):
            self._extracted += 1
            name = f"registrar-{self._extracted}.o"
            members[name] = self._context.scratch / name
            members[name].write_bytes(member)
        if members:
            self._context.journal.progress(
                f"Linking the members of {path} that register ops or kernels: {len(members)}"
            )
        self._shell.copy_into(members)
        return [f"../{name}" for name in members]


def _taken_whole(words: Sequence[str]) -> set[str]:
    """The inputs of which the user's own flags have the linker take every member."""
    whole, is_on = set(), "-Wl,-all_load" in words
    for previous, word in pairwise(["", *words]):
        if word.endswith("-whole-archive"):
            is_on = not word.endswith("-no-whole-archive")
        elif is_on or previous == "-Wl,-force_load":
            whole.add(word)
    return whole

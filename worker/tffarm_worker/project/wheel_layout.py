"""Relating the folders of a project's tree to those of its wheel, and so finding the place of each library there."""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Container, Sequence

from tffarm.linkcheck.report import Finding
from tffarm.model.expectations import Expectation
from tffarm.results import FailureKind
from tffarm.sources.project_tests import is_test_file
from tffarm.sources.tree import SourceTree
from tffarm_worker.context.build import OutputFile
from tffarm_worker.context.failures import failed
from tffarm_worker.context.journal import Journal
from tffarm_worker.packaging.project_wheel import ProjectWheel, installed_path
from tffarm_worker.packaging.tree_paths import tree_paths
from tffarm_worker.project.placement import Placement, expected_libraries, op_libraries, with_dependencies


class WheelLayout:
    """Which Python files of a tree a wheel ships, and where. A backend may move them, as from `src`."""

    def __init__(self, tree: SourceTree, wheel: ProjectWheel) -> None:
        self._wheel = wheel
        alike = defaultdict(list)
        for path in tree.files():
            if path.endswith(".py"):
                alike[_likeness(path, tree.read(path))].append(path)
        self.members: dict[str, str] = {}
        """The wheel's name for each Python file of the tree that it ships."""
        for member in wheel.python_files:
            if paths := alike.get(_likeness(member, wheel.read(member))):
                self.members[max(paths, key=lambda path: (_shared_ending(path, member), -len(path)))] = member
        generated = {posixpath.dirname(installed_path(one)): posixpath.dirname(one) for one in wheel.python_files}
        self._folders = generated | {
            posixpath.dirname(path): posixpath.dirname(one) for path, one in self.members.items()
        }

    def member_for(self, path: str) -> str | None:
        """Return the wheel's name for a path of the tree, or None if the path is in nothing that the wheel ships."""
        parts = path.split("/")
        for count in reversed(range(len(parts))):
            folder = self._folders.get("/".join(parts[:count]))
            # The top of a wheel is shared with every other package, so no folder is made there.
            if folder is not None and (folder or count == len(parts) - 1):
                return posixpath.join(folder, *parts[count:])
        return None

    def place(self, outputs: Sequence[OutputFile], expectations: Sequence[Expectation], journal: Journal) -> Placement:
        """Return the artifacts that the wheel must hold, by their names in it."""
        shipped = [one for one in expectations if one.file in self.members and self.member_for(one.path)]
        wanted = expected_libraries(outputs, shipped)
        own = {name: self.member_for(path) for name, path in tree_paths(outputs).items()}
        placed = {member: output for path, output in wanted.items() if (member := self.member_for(path))}
        for output in outputs:
            if output.link_check and output not in with_dependencies(placed, outputs).values():
                members = self._wheel.copies_of(output.path) or filter(None, [own[output.name]])
                placed |= dict.fromkeys(members, output)
        guessed = set()
        for library in op_libraries(outputs):
            if library not in with_dependencies(placed, outputs).values():
                placed[f"{self._only_package(library)}/{posixpath.basename(library.name)}"] = library
                guessed.add(library.name)
        placed = with_dependencies(placed, outputs)
        for output in outputs:
            members = [member for member, one in placed.items() if one is output]
            if output.name in guessed:
                journal.warn(_guessed(output.name, members))
            elif output.link_check and (finding := _departure(output.name, members, own[output.name])):
                journal.warn(finding)
        return placed

    def loaders(self, expectations: Sequence[Expectation], binaries: Container[str]) -> list[str]:
        """Return the wheel's modules that look for one of its binaries, without tests."""
        files = {one.file for one in expectations if self.member_for(one.path) in binaries}
        return sorted(self.members[file] for file in files if file in self.members and not is_test_file(file))

    def _only_package(self, library: OutputFile) -> str:
        packages = {posixpath.dirname(one) for one in self._wheel.python_files if installed_path(one).count("/") == 1}
        if len(packages) != 1:
            raise failed(
                FailureKind.LINK,
                f"The wheel has {'several Python packages' if packages else 'no Python package'}, and no file "
                f"says where it expects {library.name}. Give the library its folder in `libraries`, as in "
                'name = "package/_ops". For a wheel of the libraries alone, give a name with --wheel-name.',
            )
        return packages.pop()


def _departure(name: str, members: Sequence[str], own_place: str | None) -> Finding | None:
    if own_place in members:
        return None
    if not members:
        message = f"{name} is left out of the wheel, since it lies in none of its packages."
        return Finding(code="output-left-out", severity="note", message=message, fix="To ship it, make it in one.")
    return Finding(
        code="library-placed",
        severity="note",
        message=f"{name} is in the wheel as {', '.join(members)}.",
        fix="Nothing. To choose, give the library's folder in its `name`.",
    )


def _guessed(name: str, members: Sequence[str]) -> Finding:
    return Finding(
        code="library-path-unknown",
        severity="warning",
        message=f"The farm cannot tell where the package looks for {name}, and has put it at {', '.join(members)}.",
        fix='Give the library its path in `libraries`, as in name = "package/_ops".',
    )


def _likeness(path: str, content: bytes) -> tuple[str, str]:
    """Return what a file has in common with its copy. Empty ones are all alike, so their folder's name counts too."""
    ending = path.split("/")[-1 if content.strip() else -2 :]
    return "/".join(ending), hashlib.sha256(content).hexdigest()


def _shared_ending(first: str, second: str) -> int:
    return len(posixpath.commonprefix([first.split("/")[::-1], second.split("/")[::-1]]))

"""Findings on files that the user has, but that the build does not get or does not read."""

import io
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.patterns import FileIndex, relative
from tffarm.linkcheck.report import Finding
from tffarm.model.request import BuildRequest, Library
from tffarm.sources.file_names import PROJECT_FILE, SUFFIXES, is_c_family
from tffarm.sources.omissions import OMISSIONS_FILE, Omission, Reason
from tffarm.sources.tree import SourceTree, TreeLimits

_MOST_NAMED = 20
_MAX_OMISSIONS_BYTES = 32 << 20
_OMISSIONS = TypeAdapter(list[Omission])
_LINKS: tuple[Reason, ...] = ("broken-link", "link-into-ignored")
_ON_PURPOSE = "If the build needs none of it, name it in a .tffarmignore."
_WORDING: dict[Reason, tuple[str, str]] = {
    "ignored": (
        "Ignored by Git or inside a virtual environment, and so not sent",
        "To send a file, add it to Git, or write a line such as `!config.h` in a .tffarmignore. To leave it out "
        "without this warning, name it there without the `!`.",
    ),
    "perhaps-tracked": (
        "Ignored by a .gitignore and so not sent, as Git could not be asked whether it tracks it",
        "Make `git ls-files` work in the folder: install Git, or add another user's checkout to its `safe.directory`.",
    ),
    "outside": ("Included, but outside what was sent", "Build a folder that holds every file."),
    "earlier-output": (
        "Written by an earlier download, and so not sent",
        "Restore your own library. To link this copy all the same, give its path in `link`.",
    ),
    "broken-link": ("A link that leads nowhere", f"Make what it leads to. {_ON_PURPOSE}"),
    "link-into-ignored": (
        "A link to something that is ignored, and so not sent",
        f"Send what it leads to, with a `!` line in a .tffarmignore. {_ON_PURPOSE}",
    ),
    "empty-submodule": ("A submodule that is not checked out", f"Run `git submodule update --init`. {_ON_PURPOSE}"),
}
_LIKE_THE_PROJECT_FILE = re.compile(r"[._ ]?tf[-_ ]?farm(\.(toml?|tml|ya?ml|txt|ini|cfg))+ ?", re.IGNORECASE)


def take_omissions(tree: SourceTree) -> list[Omission]:
    """Remove the packer's list from the tree, so that it does not reach the cache key, and return its entries."""
    omissions = []
    enclosing = tree.enclosing_folder()
    folder = f"{enclosing}/" if enclosing else ""
    path = folder + OMISSIONS_FILE
    if tree.has_file(path):
        try:
            listed = _OMISSIONS.validate_json(tree.read(path, _MAX_OMISSIONS_BYTES))
        except ValidationError as error:
            raise InvalidInputError(f"{path} is damaged, or lists too many ignored files.") from error
        omissions = [replace(omission, path=folder + omission.path) for omission in listed]
        tree.remove(path)
    links = (path for path, target in tree.outline() if target is not None)
    dangling = [path for path in links if not (tree.has_file(path) or tree.has_folder(path))]
    return [*omissions, *(Omission(path=path, reason="broken-link") for path in dangling)]


def files_left_out(omissions: Sequence[Omission], request: BuildRequest, tree: SourceTree) -> list[Finding]:
    """Return a warning for each kind of omission that may change the result, or refuse a link to a missing source."""
    matched = _matched([omission for omission in omissions if not omission.is_used], request, tree)
    by_reason = defaultdict(set)
    for omission in omissions:
        if omission.is_used or omission.path in matched:
            by_reason[omission.reason].add(omission.path)
    for reason in _LINKS:
        sources = sorted(filter(is_c_family, by_reason[reason] & matched))
        if sources and request.kind != "bazel":
            raise InvalidInputError(f"{_WORDING[reason][0]}: {_listed(sources)}. {_WORDING[reason][1]}")
    return [
        Finding(code="files-left-out", severity="warning", message=f"{what}: {_listed(sorted(paths))}.", fix=fix)
        for reason, (what, fix) in _WORDING.items()
        if (paths := by_reason[reason])
    ]


def unread_project_files(tree: SourceTree, omissions: Sequence[Omission], *, says_what_to_build: bool) -> list[Finding]:
    """Warn of files that look like a tffarm.toml but are not read.

    One in a subfolder matters only if nothing else says what to build.
    """
    at_top = [*tree.names_in(""), *(omission.path for omission in omissions if omission.reason in _LINKS)]
    unread = {name for name in at_top if _LIKE_THE_PROJECT_FILE.fullmatch(name)}
    if tree.has_file(PROJECT_FILE):
        unread.discard(PROJECT_FILE)
    elif not says_what_to_build:
        unread.update(path for path in tree.files() if posixpath.basename(path) == PROJECT_FILE)
    if not unread:
        return []
    return [
        Finding(
            code="project-file-not-read",
            severity="warning",
            message=f"The farm does not read {_listed(sorted(unread))}.",
            fix=f"Only a file named exactly {PROJECT_FILE}, at the top of the sources, is read. Rename or move it.",
        )
    ]


def _matched(omissions: Sequence[Omission], request: BuildRequest, tree: SourceTree) -> set[str]:
    """Return the omitted paths that `srcs` would have matched.

    The patterns run on a tree that holds those paths as empty files, and the real tree's links to folders.
    """
    libraries = _libraries(request, tree) if omissions else []
    if not libraries:
        return set()
    with closing(
        SourceTree(TreeLimits(unpacked_bytes=sys.maxsize, files=tree.limits.files + len(omissions)))
    ) as absent:
        for path, target in tree.outline():
            if target is not None and tree.has_folder(path):
                absent.add_link(path, target)
        omitted = {}
        for omission in omissions:
            for path in _possible_sources(omission):
                # A file whose name the farm would refuse is no source.
                with suppress(InvalidInputError):
                    absent.add_file(path, io.BytesIO(), 0)
                    omitted[relative(path)] = omission.path
        index, matched = FileIndex(absent), set()
        for library in libraries:
            chosen = {path for pattern in library.srcs for path in index.matching(pattern)}
            chosen -= {path for pattern in library.exclude for path in index.matching(pattern)}
            matched |= {omitted[real] for real in map(absent.resolve, chosen) if real in omitted}
    return matched


def _possible_sources(omission: Omission) -> list[str]:
    """Return the omitted file itself or, if it may have been a folder, a file of each language in that folder."""
    if is_c_family(omission.path):
        return [omission.path]
    may_be_folder = omission.reason == "empty-submodule" or "." not in posixpath.basename(omission.path)
    return [f"{omission.path}/file{suffix}" for suffix in SUFFIXES] if may_be_folder else []


def _libraries(request: BuildRequest, tree: SourceTree) -> list[Library]:
    everything = [Library(name="default", srcs=["**"])]
    if request.kind == "bazel":
        # Bazel itself names a missing file, unless a glob should have found it.
        build_files = (path for path in tree.files() if posixpath.basename(path) in ("BUILD", "BUILD.bazel"))
        return everything if any(b"glob(" in tree.read(path) for path in build_files) else []
    return [] if request.from_source else request.libraries or everything


def _listed(paths: Sequence[str]) -> str:
    shown = [path[:300] if path.isprintable() else ascii(path[:300]) for path in paths[:_MOST_NAMED]]
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(shown) + more

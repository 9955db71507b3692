"""Selecting the files of a folder to upload, and listing the omitted files that the build might have needed."""

import filecmp
import os
import re
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tffarm.client.packing.ignores import Ignores, Status, is_environment
from tffarm.client.packing.mentions import Mentions
from tffarm.client.packing.prebuilt import Prebuilt
from tffarm.errors import InvalidInputError
from tffarm.sources.file_names import LIBRARY_FILE, PROJECT_FILE, is_code, language_of
from tffarm.sources.omissions import OMISSIONS_FILE, Omission, Reason

MAX_SEARCHED_ENTRIES = 50_000
"""The limit on the breadth-first search of each ignored folder, which may hold a whole data set."""

_DIRECTIVE = re.compile(rb"(?:#[ \t]*(?:include|define|embed)|__has_include)[^\n]*")
_COMPUTED_INCLUDE = re.compile(rb"(?:#[ \t]*include[ \t]+|__has_include[ \t]*\([ \t]*)\w")
_FILE_NAME = re.compile(rb'"([^"\0]{1,1000})"|<([^<>\0]{1,1000})>')


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The files and links to upload, and the omissions to report. Names are relative to the top of the sources."""

    files: dict[str, Path]
    links: dict[str, str]
    omissions: list[Omission]


def select_file(file: Path, request: Mapping[str, object]) -> Selection:
    """Select a single file. Any local headers that it includes are reported as omissions."""
    top = file.parent.resolve()
    folders = _include_folders(top, Mentions(top, request, []))
    beside = {path for path in _included([top / file.name], folders, {file.resolve()}) if path != top / file.name}
    omissions = [Omission(path=_name(path, top), reason="outside", is_used=True) for path in sorted(beside)]
    return Selection(files={file.name: file.resolve()}, links={}, omissions=omissions)


def select_folder(folder: Path, request: Mapping[str, object]) -> Selection:
    return _FolderSelector(folder.resolve()).select(request)


class _FolderSelector:
    def __init__(self, top: Path) -> None:
        self._top = top
        self._ignores = Ignores(top)
        self._sent: dict[Path, Status] = {}
        self._ignored: set[Path] = set()
        self._omitted: dict[Path, Reason] = {}
        self._links: dict[Path, Path] = {}

    def select(self, request: Mapping[str, object]) -> Selection:
        self._walk(self._top)
        self._enter_linked_folders()
        mentions = Mentions(self._top, request, self._sent)
        prebuilt = Prebuilt(self._top, mentions)
        included = {path for path, status in self._sent.items() if status == Status.INCLUDED}
        unused = prebuilt.unused(self._sent, included)
        for path in unused:
            del self._sent[path]
        self._follow_links(unused)

        sent_names = defaultdict(list)
        for path in self._sent:
            sent_names[path.name].append(path)
        for path in unused:
            if path not in self._sent and prebuilt.is_output(path):
                self._omitted[path] = "earlier-output"
        self._omitted |= dict.fromkeys(self._ignored - self._sent.keys(), "ignored")
        used = {
            path
            for path in self._omitted
            if LIBRARY_FILE.fullmatch(path.name)
            and (mentions.may_link(path.name) or path.name in prebuilt.needed)
            and (not _has_identical_copy(path, sent_names.get(path.name, [])) or path.parent in mentions.paths)
            # An earlier output is reported only if no file of its name is sent, and no package could supply one.
            and not (prebuilt.is_output(path) and (path.name in sent_names or mentions.has_packages))
        }
        used |= self._omit_named_files(mentions)
        omissions = [
            Omission(path=_name(path, self._top), reason=self._refine_reason(reason), is_used=path in used)
            for path, reason in self._omitted.items()
            if path in used or language_of(path.name) or (reason != "ignored" and not os.path.isfile(path))  # noqa: PTH113
        ]
        return Selection(
            files={_name(path, self._top): path for path in self._sent if path not in self._links},
            links={_name(link, self._top): os.path.relpath(real, link.parent) for link, real in self._links.items()},
            omissions=sorted(omissions),
        )

    def _refine_reason(self, reason: Reason) -> Reason:
        return "perhaps-tracked" if reason == "ignored" and self._ignores.git_failed else reason

    def _walk(self, folder: Path) -> None:
        entries = list(os.scandir(folder))
        if not entries and (self._top / ".gitmodules").exists() and self._ignores.is_tracked(folder):
            self._omitted[folder] = "empty-submodule"
        for entry in entries:
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            status = self._ignores.status(path, is_folder=is_folder)
            if status == Status.IGNORED and path == self._top / PROJECT_FILE:
                status = Status.VISIBLE
            if is_folder and status.is_sent:
                self._walk(path)
            elif is_folder and self._is_searched(path):
                for below in self._search(path):
                    self._record(below, self._ignores.status(below))
            elif is_folder and status == Status.GENERATED and is_environment(path):
                # `python -m venv src` puts an environment around a user's own files.
                self._ignored.update(file for file in path.iterdir() if language_of(file.name))
            elif (entry.is_symlink() or entry.is_file()) and entry.name != OMISSIONS_FILE:
                self._record(path, status)

    def _record(self, path: Path, status: Status) -> None:
        if status.is_sent:
            self._sent[path] = status
        elif status == Status.IGNORED:
            self._ignored.add(path)

    def _is_searched(self, folder: Path) -> bool:
        status = self._ignores.status(folder, is_folder=True)
        return status != Status.EXCLUDED and (status != Status.GENERATED or self._ignores.has_negations_in(folder))

    def _search(self, ignored: Path) -> Iterator[Path]:
        """Yield the files and links in an ignored folder that may be build inputs, or match a negated pattern."""
        has_negations = self._ignores.has_negations_in(ignored)
        pending, seen = deque([ignored]), 0
        while pending and (has_negations or seen < MAX_SEARCHED_ENTRIES):
            entries = []
            # An ignored folder is often unreadable, for example if a container made it as another user.
            with suppress(OSError):
                entries = sorted(os.scandir(pending.popleft()), key=lambda entry: entry.name)
            seen += len(entries)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if self._is_searched(Path(entry.path)):
                        pending.append(Path(entry.path))
                elif (has_negations or _is_build_input(entry.name)) and (entry.is_symlink() or entry.is_file()):
                    yield Path(entry.path)

    def _enter_linked_folders(self) -> None:
        """Select the code and libraries, but no other files, of each ignored folder that a selected link points to."""
        for link in list(filter(_is_linked_folder, self._sent)):
            real = link.resolve()
            if self._top in real.parents and self._ignores.status(real, is_folder=True) == Status.IGNORED:
                for path in self._search(real):
                    if _is_build_input(path.name) and self._ignores.status(path) == Status.IGNORED:
                        self._sent[path] = Status.VISIBLE

    def _follow_links(self, unused: set[Path]) -> None:
        """Point each link directly at its final target, and select that target too if it is code or a library."""
        moved: dict[Path, Path] = {}
        for link in sorted(path for path in self._sent if path.is_symlink()):
            real = Path(os.path.realpath(link))
            reason: Reason | None = None
            if not link.exists():
                reason = "broken-link"
            elif not real.is_relative_to(self._top):
                raise InvalidInputError(
                    f"{_name(link, self._top)} is a link to {real}, which is outside the sources. Copy that in, build "
                    "a folder that holds both, or name the link in a .tffarmignore."
                )
            elif real.is_dir():
                if real != self._top and self._ignores.status(real, is_folder=True) in (
                    Status.GENERATED,
                    Status.EXCLUDED,
                ):
                    reason = "link-into-ignored"
            elif real in self._sent:
                pass
            elif language_of(link.name) and self._may_be_sent_through(link, real):
                # Send the file at the link's path, since a compiler looks for its headers beside that path.
                self._ignored.discard(real)
                real = moved.setdefault(real, link)
            elif real in unused or self._may_be_sent_through(link, real):
                self._sent[real] = Status.VISIBLE
            else:
                reason = "link-into-ignored"
            if reason:
                self._omitted[link] = reason
                del self._sent[link]
            elif real != link:
                self._links[link] = real

    def _may_be_sent_through(self, link: Path, real: Path) -> bool:
        is_input = _is_build_input(link.name) and _is_build_input(real.name) and real.is_file()
        return is_input and self._ignores.status(real) != Status.EXCLUDED

    def _omit_named_files(self, mentions: Mentions) -> set[Path]:
        """Record as omitted, and return, the unselected files that the request or an #include names."""
        code = [path for path in self._sent if is_code(path.name)]
        named = set(_included(code, _include_folders(self._top, mentions), self._sent))
        named |= {path for path in mentions.paths if self._top in path.parents and os.path.isfile(path)}  # noqa: PTH113
        missing = set()
        for path in named:
            entry = path.parent.resolve() / path.name
            if entry in self._sent:
                continue
            if self._top not in entry.parents:
                self._omitted[entry] = "outside"
            elif entry not in self._omitted:
                if self._ignores.status(entry) not in (Status.IGNORED, Status.GENERATED):
                    continue
                self._omitted[entry] = "ignored"
            missing.add(entry)
        return missing


def _include_folders(top: Path, mentions: Mentions) -> list[Path]:
    inside = (path for path in {top, top / "include", *mentions.paths} if path.is_relative_to(top))
    return list(filter(os.path.isdir, inside))


def _included(code: Iterable[Path], folders: list[Path], sent: Container[Path]) -> Iterator[Path]:
    """Yield the local files that the code's directives may refer to.

    A file that is found relative to the including file is skipped if it is in `sent`.
    """
    is_file = cache(os.path.isfile)
    searched: set[str] = set()
    for file in code:
        text = file.read_bytes()
        includes_a_macro = _COMPUTED_INCLUDE.search(text)
        for directive in _DIRECTIVE.findall(text):
            # A macro's string may be meant for an #include, but more often it is only a string.
            is_plain_define = directive.lstrip(b"# \t").startswith(b"define") and not includes_a_macro
            for quoted, angled in _FILE_NAME.findall(directive):
                name = os.fsdecode(quoted or angled)
                if name.startswith("/") or (is_plain_define and not is_code(name)):
                    continue
                if quoted and is_file(f"{file.parent}/{name}"):
                    if file.parent / name not in sent:
                        yield file.parent / name
                elif name not in searched:
                    searched.add(name)
                    yield from (folder / name for folder in folders if is_file(f"{folder}/{name}"))


def _has_identical_copy(file: Path, others: Iterable[Path]) -> bool:
    return any(file.is_file() and other.is_file() and filecmp.cmp(file, other, shallow=False) for other in others)


def _is_linked_folder(path: Path) -> bool:
    return os.path.islink(path) and os.path.isdir(path)  # noqa: PTH112, PTH114


def _is_build_input(name: str) -> bool:
    return bool(is_code(name) or LIBRARY_FILE.fullmatch(name))


def _name(path: Path, top: Path) -> str:
    return os.path.relpath(path, top)

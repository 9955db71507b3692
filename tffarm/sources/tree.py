"""A tree of submitted files: only paths, contents and inward links, so that equal trees give equal bytes."""

import io
import posixpath
import re
import shutil
import sys
import unicodedata
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from tempfile import SpooledTemporaryFile
from typing import IO

from tffarm.disk.tar import Content, Link, Member, Stream, tar_chunks
from tffarm.errors import InvalidInputError, TooLargeError

_CLUTTER = re.compile(r"(.*/)?(__MACOSX/.*|\.git/.*|\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)")
_IN_MEMORY_BYTES = 8 << 20
_MAX_LINKS_FOLLOWED = 40
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 1024
_MAX_PATHS_PER_ENTRY = 10


@dataclass(frozen=True, kw_only=True)
class TreeLimits:
    unpacked_bytes: int
    files: int


@dataclass(frozen=True)
class _File:
    offset: int
    size: int


@dataclass(frozen=True)
class _Link:
    target: str


class SourceTree:
    """Contents wait in one temporary file. No submitted name ever becomes a path on this machine."""

    def __init__(self, limits: TreeLimits) -> None:
        self.limits = limits
        self._spool = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._entries: dict[str, _File | _Link] = {}
        self._listings: dict[str, list[str]] | None = None
        self._offered_entries = 0
        self._offered_bytes = 0

    def close(self) -> None:
        self._spool.close()

    def add_file(self, name: str, content: IO[bytes], size: int) -> None:
        path = self._admit(name, size)
        offset = self._spool.seek(0, io.SEEK_END)
        shutil.copyfileobj(content, self._spool)
        self._put(path, _File(offset, self._spool.tell() - offset))

    def add_folder(self, name: str) -> None:
        self._admit(name, 0)

    def add_link(self, name: str, target: str) -> None:
        self._put(self._admit(name, len(target)), _Link(_printable(target)))

    def add_copy(self, name: str, original: str) -> None:
        entry = self._entries.get(_normalise(original))
        if not isinstance(entry, _File):
            raise InvalidInputError(f"{name!r} is a hard link to {original!r}, which is not a file of the sources.")
        self._put(self._admit(name, entry.size), entry)

    def remove(self, path: str) -> None:
        del self._entries[path]
        self._listings = None

    def enclosing_folder(self) -> str | None:
        tops = {path.partition("/")[:2] for path in self._entries}
        return next((top for top, slash in tops if slash), None) if len(tops) == 1 else None

    def lift_out_of(self, folder: str) -> None:
        self._entries = {path.removeprefix(f"{folder}/"): entry for path, entry in self._entries.items()}
        self._listings = None

    def validate(self) -> None:
        if not self._entries:
            raise InvalidInputError("The sources are empty: they hold no files.")
        for folder, names in self._folders().items():
            if folder in self._entries:
                raise InvalidInputError(
                    f"{f'{folder}/{names[0]}'!r} lies inside {folder!r}, which is a file or a link."
                )
        for path, entry in self._entries.items():
            if isinstance(entry, _Link):
                self.resolve(path)

    def files(self) -> list[str]:
        """The paths that can be read, sorted. Links to files are among them, and links to folders are not entered."""
        return sorted(path for path, entry in self._entries.items() if isinstance(entry, _File) or self.has_file(path))

    def files_under(self, folder: str) -> list[str]:
        """The paths that can be read below a folder ("" is the top), sorted, and spelled as `folder` is.

        Links to folders are entered, so one file may have several paths, which `resolve` tells apart. Each link is
        entered once, and one to a folder around itself not at all.
        """
        found: list[str] = []
        entered: set[str] = set()
        visits = 0
        ahead = deque([(folder, self.resolve(folder))])
        while ahead:
            spelled, real = ahead.popleft()
            for name in self._folders().get(real, []):
                visits += 1
                if visits > _MAX_PATHS_PER_ENTRY * self.limits.files:
                    raise TooLargeError(f"Links to folders give the sources more than {visits - 1:,} paths.")
                path = posixpath.join(real, name)
                target = self.resolve(path) if isinstance(self._entries.get(path), _Link) else path
                if target in self._entries:
                    found.append(posixpath.join(spelled, name))
                elif target == path:
                    ahead.append((posixpath.join(spelled, name), path))
                elif target and not path.startswith(f"{target}/") and path not in entered:
                    entered.add(path)
                    ahead.append((posixpath.join(spelled, name), target))
        return sorted(found)

    def names_in(self, folder: str) -> list[str]:
        """The names of the files, links and folders directly in a folder, sorted."""
        return self._folders().get(self.resolve(folder), [])

    def has_file(self, path: str) -> bool:
        return isinstance(self._entries.get(self.resolve(path)), _File)

    def has_folder(self, path: str) -> bool:
        return self.resolve(path) in self._folders()

    def has_file_inside(self, path: str) -> bool:
        """`has_file` for a path that may lead outside, which is then simply no file."""
        return self.resolve_inside(path) is not None and self.has_file(path)

    def has_folder_inside(self, path: str) -> bool:
        return self.resolve_inside(path) is not None and self.has_folder(path)

    def read(self, path: str, most_bytes: int = sys.maxsize) -> bytes:
        entry = self._entries[self.resolve(path)]
        assert isinstance(entry, _File)
        return self._read_at(entry.offset, min(entry.size, most_bytes))

    def size_of(self, path: str) -> int:
        entry = self._entries[self.resolve(path)]
        assert isinstance(entry, _File)
        return entry.size

    def resolve(self, path: str) -> str:
        """Follow links one component at a time, as the kernel would, and never out of the tree."""
        resolved: list[str] = []
        ahead = path.split("/")
        followed = 0
        while ahead:
            part = ahead.pop(0)
            entry = self._entries.get("/".join([*resolved, part]))
            if (part == ".." and not resolved) or (isinstance(entry, _Link) and entry.target.startswith("/")):
                raise InvalidInputError(f"{path!r} is a link or a path that leads outside the sources.")
            if part == "..":
                resolved.pop()
            elif isinstance(entry, _Link):
                followed += 1
                if followed > _MAX_LINKS_FOLLOWED:
                    raise InvalidInputError(f"{path!r} is a loop of links.")
                ahead = entry.target.split("/") + ahead
            elif part not in ("", "."):
                resolved.append(part)
        return "/".join(resolved)

    def resolve_inside(self, path: str) -> str | None:
        """None for a path that leads outside."""
        try:
            return None if path.startswith("/") else self.resolve(path)
        except InvalidInputError:
            return None

    def outline(self) -> list[tuple[str, str | None]]:
        """Every path, with its target if it is a link."""
        return sorted((path, e.target if isinstance(e, _Link) else None) for path, e in self._entries.items())

    def tar_chunks(self) -> Iterator[bytes]:
        """Yield the tree as a tar that depends on nothing else. Every file is executable, since a zip may not say."""
        return tar_chunks(Member(path, self._content(entry), 0o755) for path, entry in sorted(self._entries.items()))

    def _content(self, entry: _File | _Link) -> Content:
        if isinstance(entry, _Link):
            return Link(entry.target)
        end = entry.offset + entry.size
        starts = range(entry.offset, end, _IN_MEMORY_BYTES)
        return Stream(entry.size, (self._read_at(start, min(_IN_MEMORY_BYTES, end - start)) for start in starts))

    def _folders(self) -> dict[str, list[str]]:
        """The names in each folder, indexed when first asked for."""
        if self._listings is None:
            listings: dict[str, list[str]] = {"": []}
            for path in self._entries:
                is_new = True
                while is_new:
                    path, _, name = path.rpartition("/")
                    is_new = path not in listings
                    listings.setdefault(path, []).append(name)
            self._listings = {folder: sorted(names) for folder, names in listings.items()}
        return self._listings

    def _read_at(self, offset: int, size: int) -> bytes:
        self._spool.seek(offset)
        return self._spool.read(size)

    def _admit(self, name: str, size: int) -> str:
        self._offered_entries += 1
        self._offered_bytes += size
        if self._offered_entries > self.limits.files:
            raise TooLargeError(f"The sources hold more than the limit of {self.limits.files:,} files and folders.")
        if self._offered_bytes > self.limits.unpacked_bytes:
            raise TooLargeError(
                f"The sources are too large: unpacked, they pass the limit of {self.limits.unpacked_bytes:,} bytes "
                f"at {name!r}. Leave out data and build products."
            )
        return _normalise(name)

    def _put(self, path: str, entry: _File | _Link) -> None:
        if path == ".":
            raise InvalidInputError("A file of the sources has no name.")
        if _CLUTTER.fullmatch(path):
            return
        self._listings = None
        # `tar cf x.tar a.cc .` lists a.cc twice, the second time as a hard link to the first.
        if self._entries.setdefault(path, entry) != entry:
            raise InvalidInputError(f"The sources hold {path!r} twice.")


def _printable(name: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InvalidInputError(f"The file name {name!r} is not UTF-8 text, or holds a control character.")
    if len(name.encode()) > _MAX_PATH_BYTES or any(len(part) > _MAX_NAME_BYTES for part in name.encode().split(b"/")):
        raise InvalidInputError(
            f"The path {name[:60]!r}... passes the limit of {_MAX_PATH_BYTES} bytes, or {_MAX_NAME_BYTES} for one name."
        )
    # macOS stores accents decomposed, while editors type them composed in an #include.
    return unicodedata.normalize("NFC", name)


def _normalise(name: str) -> str:
    path = PurePosixPath(_printable(name).replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or re.match("[A-Za-z]:/", str(path)):
        raise InvalidInputError(f"The path {name!r} leads outside the sources. Paths must be relative, with no '..'.")
    return str(path)

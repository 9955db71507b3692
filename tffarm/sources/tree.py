"""A tree of submitted files. It keeps only paths, contents and internal links, so equal trees give equal tars."""

import hashlib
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

_JUNK_FILES = re.compile(r"(.*/)?(__MACOSX/.*|\.git/.*|\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)")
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
    """A virtual file tree whose contents are in one temporary file. No submitted name becomes a real path."""

    def __init__(self, limits: TreeLimits) -> None:
        self.limits = limits
        self._spool = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._entries: dict[str, _File | _Link] = {}
        self._listings: dict[str, list[str]] | None = None
        self._counted_entries = 0
        self._counted_bytes = 0

    def close(self) -> None:
        self._spool.close()

    def add_file(self, name: str, content: IO[bytes], size: int) -> None:
        path = self._count(name, size)
        offset = self._spool.seek(0, io.SEEK_END)
        shutil.copyfileobj(content, self._spool)
        self._put(path, _File(offset, self._spool.tell() - offset))

    def add_folder(self, name: str) -> None:
        self._count(name, 0)

    def add_link(self, name: str, target: str) -> None:
        self._put(self._count(name, len(target)), _Link(_checked_name(target)))

    def add_copy(self, name: str, original: str) -> None:
        """Add a tar's hard link, as a second file with the contents of `original`."""
        entry = self._entries.get(_normalise(original))
        if not isinstance(entry, _File):
            raise InvalidInputError(f"{name!r} is a hard link to {original!r}, which is not a file of the sources.")
        self._put(self._count(name, entry.size), entry)

    def remove(self, path: str) -> None:
        del self._entries[path]
        self._listings = None

    def enclosing_folder(self) -> str | None:
        """Return the top-level folder if it contains every entry, and otherwise None."""
        tops = {path.partition("/")[:2] for path in self._entries}
        return next((top for top, slash in tops if slash), None) if len(tops) == 1 else None

    def strip_folder(self, folder: str) -> None:
        """Make the enclosing folder the top of the tree, like `tar --strip-components=1`."""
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
        """Return the sorted paths of all files. Links to files are included, and links to folders are not followed."""
        return sorted(path for path, entry in self._entries.items() if isinstance(entry, _File) or self.has_file(path))

    def files_under(self, folder: str) -> list[str]:
        """Return the sorted paths of the files below a folder ("" is the top), each starting with `folder` as given.

        Links to folders are followed, so one file may have several paths, which `resolve` maps to one. Each link is
        followed once, and a link to one of its own ancestors is not followed.
        """
        found: list[str] = []
        entered: set[str] = set()
        visits = 0
        pending = deque([(folder, self.resolve(folder))])
        while pending:
            logical, real = pending.popleft()
            for name in self._folders().get(real, []):
                visits += 1
                if visits > _MAX_PATHS_PER_ENTRY * self.limits.files:
                    raise TooLargeError(f"Links to folders give the sources more than {visits - 1:,} paths.")
                path = posixpath.join(real, name)
                target = self.resolve(path) if isinstance(self._entries.get(path), _Link) else path
                if target in self._entries:
                    found.append(posixpath.join(logical, name))
                elif target == path:
                    pending.append((posixpath.join(logical, name), path))
                elif target and not path.startswith(f"{target}/") and path not in entered:
                    entered.add(path)
                    pending.append((posixpath.join(logical, name), target))
        return sorted(found)

    def names_in(self, folder: str) -> list[str]:
        """Return the sorted names of the files, links and folders directly in a folder."""
        return self._folders().get(self.resolve(folder), [])

    def has_file(self, path: str) -> bool:
        return isinstance(self._entries.get(self.resolve(path)), _File)

    def has_folder(self, path: str) -> bool:
        return self.resolve(path) in self._folders()

    def has_file_inside(self, path: str) -> bool:
        """Like `has_file`, but return False instead of raising if the path leads outside the tree."""
        return self.resolve_inside(path) is not None and self.has_file(path)

    def has_folder_inside(self, path: str) -> bool:
        return self.resolve_inside(path) is not None and self.has_folder(path)

    def read(self, path: str, max_bytes: int = sys.maxsize) -> bytes:
        entry = self._entries[self.resolve(path)]
        assert isinstance(entry, _File)
        return self._read_at(entry.offset, min(entry.size, max_bytes))

    def digest_of(self, path: str) -> str:
        return hashlib.sha256(self.read(path)).hexdigest()

    def size_of(self, path: str) -> int:
        entry = self._entries[self.resolve(path)]
        assert isinstance(entry, _File)
        return entry.size

    def resolve(self, path: str) -> str:
        """Return the real path, following links as the kernel would. Raise if it leads outside the tree."""
        resolved: list[str] = []
        pending = path.split("/")
        followed = 0
        while pending:
            part = pending.pop(0)
            entry = self._entries.get("/".join([*resolved, part]))
            if (part == ".." and not resolved) or (isinstance(entry, _Link) and entry.target.startswith("/")):
                raise InvalidInputError(f"{path!r} is a link or a path that leads outside the sources.")
            if part == "..":
                resolved.pop()
            elif isinstance(entry, _Link):
                followed += 1
                if followed > _MAX_LINKS_FOLLOWED:
                    raise InvalidInputError(f"{path!r} is a loop of links.")
                pending = entry.target.split("/") + pending
            elif part not in ("", "."):
                resolved.append(part)
        return "/".join(resolved)

    def resolve_inside(self, path: str) -> str | None:
        """Like `resolve`, but return None if the path is absolute, leads outside the tree or is a loop of links."""
        try:
            return None if path.startswith("/") else self.resolve(path)
        except InvalidInputError:
            return None

    def outline(self) -> list[tuple[str, str | None]]:
        """Return every path, sorted, with its target if it is a link."""
        return sorted((path, e.target if isinstance(e, _Link) else None) for path, e in self._entries.items())

    def tar_chunks(self) -> Iterator[bytes]:
        """Yield the tree as a reproducible tar. Every file is executable, since a zip may not record modes."""
        return tar_chunks(Member(path, self._content(entry), 0o755) for path, entry in sorted(self._entries.items()))

    def digest(self) -> str:
        """Return the SHA-256 of the tree's tar, under which it is stored."""
        digest = hashlib.sha256()
        for chunk in self.tar_chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def _content(self, entry: _File | _Link) -> Content:
        if isinstance(entry, _Link):
            return Link(entry.target)
        end = entry.offset + entry.size
        starts = range(entry.offset, end, _IN_MEMORY_BYTES)
        return Stream(entry.size, (self._read_at(start, min(_IN_MEMORY_BYTES, end - start)) for start in starts))

    def _folders(self) -> dict[str, list[str]]:
        """Return the names in each folder. The index is built on first use."""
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

    def _count(self, name: str, size: int) -> str:
        """Count an entry against the limits, and return its normalised path."""
        self._counted_entries += 1
        self._counted_bytes += size
        if self._counted_entries > self.limits.files:
            raise TooLargeError(f"The sources hold more than the limit of {self.limits.files:,} files and folders.")
        if self._counted_bytes > self.limits.unpacked_bytes:
            raise TooLargeError(
                f"The sources are too large: unpacked, they pass the limit of {self.limits.unpacked_bytes:,} bytes "
                f"at {name!r}. Leave out data and build products."
            )
        return _normalise(name)

    def _put(self, path: str, entry: _File | _Link) -> None:
        if path == ".":
            raise InvalidInputError("A file of the sources has no name.")
        if _JUNK_FILES.fullmatch(path):
            return
        self._listings = None
        # `tar cf x.tar a.cc .` lists a.cc twice, the second time as a hard link to the first.
        if self._entries.setdefault(path, entry) != entry:
            raise InvalidInputError(f"The sources hold {path!r} twice.")


def _checked_name(name: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InvalidInputError(f"The file name {name!r} is not UTF-8 text, or holds a control character.")
    if len(name.encode()) > _MAX_PATH_BYTES or any(len(part) > _MAX_NAME_BYTES for part in name.encode().split(b"/")):
        raise InvalidInputError(
            f"The path {name[:60]!r}... passes the limit of {_MAX_PATH_BYTES} bytes, or {_MAX_NAME_BYTES} for one name."
        )
    # macOS stores accents decomposed, while editors type them composed in an #include.
    return unicodedata.normalize("NFC", name)


def _normalise(name: str) -> str:
    path = PurePosixPath(_checked_name(name).replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or re.match("[A-Za-z]:/", str(path)):
        raise InvalidInputError(f"The path {name!r} leads outside the sources. Paths must be relative, with no '..'.")
    return str(path)

"""Reading a unified diff, with or without Git's headers, as `patch -p1` reads it."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from tffarm.errors import InvalidInputError

_HUNK = re.compile(rb"@@ -(\d{1,10})(?:,(\d{1,10}))? \+(\d{1,10})(?:,(\d{1,10}))? ?@@")
_GIT_HEADER = re.compile(
    rb"(?:(?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)|\w*similarity|index) "
)
_LINK_OR_SUBMODULE = re.compile(rb"(?:[a-z ]* mode|index \S*) 1[26]0000")
_BINARY = re.compile(rb"GIT binary patch|Binary files .* differ")
# Not a file's name, nor the start of a mail's signature.
_CHANGED_LINE = re.compile(rb"\+(?!\+\+ )|-(?!-)")
_NEXT_COMMIT = re.compile(rb"From [0-9a-f]{40}")
_QUOTED = rb'"((?:[^"\\]|\\.)*)"'
# `diff -N` dates a file that does not exist at the epoch, in local time.
_EPOCH = re.compile(rb"\s(?:1970-01-01|1969-12-31) \d\d:\d\d:00(?:\.0+)?(?:\s|$)")
_MAX_CHOPPED_LINES = 3

Sign = Literal[" ", "-", "+"]
_SIGNS: dict[bytes, Sign] = {b" ": " ", b"-": "-", b"+": "+"}


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    """The indexes, from 0, of its first line in the old file and in the new one."""
    lines: list[tuple[Sign, bytes]]

    @property
    def old_lines(self) -> list[bytes]:
        return [text for sign, text in self.lines if sign != "+"]

    @property
    def context(self) -> tuple[int, int]:
        """The numbers of unchanged lines at its start and at its end."""
        changes = [index for index, (sign, _) in enumerate(self.lines) if sign != " "]
        return changes[0], len(self.lines) - 1 - changes[-1]

    def reversed(self) -> "Hunk":
        opposite: dict[Sign, Sign] = {" ": " ", "-": "+", "+": "-"}
        return Hunk(self.new_start, self.old_start, [(opposite[sign], text) for sign, text in self.lines])


@dataclass(frozen=True, kw_only=True)
class FileDiff:
    """The changes to one file. A path is None on the side where the file does not exist."""

    old_path: str | None
    new_path: str | None
    move: Literal["rename", "copy"] | None = None
    hunks: list[Hunk] = field(default_factory=list)


def parse_diff(text: bytes) -> list[list[FileDiff]]:
    """Return the diffs of each commit in a patch. Text around them, such as a commit message, is passed over."""
    commits = _Parser(text).commits()
    if not any(commits):
        raise InvalidInputError("it holds no unified diff. Make one with `git diff` or `diff -ru`")
    return commits


class _Parser:
    def __init__(self, text: bytes) -> None:
        # Windows PowerShell redirects to UTF-16.
        if text.startswith(codecs.BOM_UTF16_LE):
            text = text.decode("utf-16", "replace").encode()
        text = text.removeprefix(codecs.BOM_UTF8)
        self._lines = io.BytesIO(text if text.endswith(b"\n") else text + b"\n").readlines()
        self._position = 0

    def commits(self) -> list[list[FileDiff]]:
        commits: list[list[FileDiff]] = [[]]
        while line := self._peek():
            if line.startswith(b"diff --git "):
                commits[-1].append(self._git_diff())
            elif self._is_at_file_names():
                commits[-1].append(self._plain_diff())
            else:
                self._take()
                if _BINARY.match(line):
                    raise self._error("changes a binary file, which `patch` cannot do")
                if _HUNK.match(line):
                    raise self._error("starts a hunk of no file. The hunk before it may have wrong line counts")
                if _NEXT_COMMIT.match(line):
                    commits.append([])
        return commits

    def _git_diff(self) -> FileDiff:
        names = self._take().rstrip(b"\r\n").removeprefix(b"diff --git ")
        headers: dict[bytes, bytes] = {}
        while header := _GIT_HEADER.match(self._peek()):
            line = self._take()
            if _LINK_OR_SUBMODULE.match(line):
                raise self._error("changes a symbolic link or a submodule, and only files can be patched")
            headers[header[0].strip()] = line[header.end() :].rstrip(b"\r\n")
        changes = self._plain_diff() if self._is_at_file_names() else None
        moves: tuple[Literal["rename", "copy"], ...] = ("rename", "copy")
        for move in moves:
            old, new = (headers.get(f"{move} {side}".encode()) for side in ("from", "to"))
            if old and new:
                hunks = changes.hunks if changes else []
                return FileDiff(old_path=self._path(old), new_path=self._path(new), move=move, hunks=hunks)
        if changes:
            return changes
        # The two names are equal but for a/ and b/, so the middle of the line parts them even if they have spaces.
        path = self._stripped(names[: len(names) // 2])
        unchanged = FileDiff(old_path=path, new_path=path)
        if b"new file mode" in headers:
            return replace(unchanged, old_path=None)
        return replace(unchanged, new_path=None) if b"deleted file mode" in headers else unchanged

    def _is_at_file_names(self) -> bool:
        return self._peek().startswith(b"--- ") and self._peek(1).startswith(b"+++ ")

    def _plain_diff(self) -> FileDiff:
        is_saved_with_crlf = self._peek().endswith(b"\r\n")
        old, new = self._file_name(), self._file_name()
        hunks = list(self._hunks(strip_cr=is_saved_with_crlf))
        if not (hunks and (old or new)):
            raise self._error("must name a file, and be followed by a hunk such as `@@ -1,3 +1,4 @@`")
        if _EPOCH.search(old or b"") and not hunks[0].old_lines:
            old = None
        elif _EPOCH.search(new or b"") and not hunks[0].reversed().old_lines:
            new = None
        old_path, new_path = (self._stripped(_without_time(name)) if name else None for name in (old, new))
        return FileDiff(old_path=old_path, new_path=new_path, hunks=hunks)

    def _file_name(self) -> bytes | None:
        name = self._take()[len(b"--- ") :].lstrip().rstrip(b"\r\n")
        return None if _without_time(name) == b"/dev/null" else name

    def _hunks(self, *, strip_cr: bool) -> Iterator[Hunk]:
        while header := _HUNK.match(self._peek()):
            self._take()
            old_start, old_count, new_start, new_count = (int(number or 1) for number in header.groups())
            lines = self._hunk_lines(old_count, new_count, strip_cr=strip_cr)
            if all(sign == " " for sign, _ in lines):
                raise self._error("ends a hunk that changes nothing")
            if _CHANGED_LINE.match(self._peek()):
                # `patch` passes over it in silence, and so loses a line that was added to the hunk by hand.
                self._take()
                raise self._error("does not fit the line counts of its hunk")
            # An empty range is numbered by the line before it.
            yield Hunk(max(old_start - bool(old_count), 0), max(new_start - bool(new_count), 0), lines)

    def _hunk_lines(self, old_count: int, new_count: int, *, strip_cr: bool) -> list[tuple[Sign, bytes]]:
        lines: list[tuple[Sign, bytes]] = []
        while old_count or new_count:
            line = self._take()
            if not line and old_count == new_count <= _MAX_CHOPPED_LINES:
                # Editors drop the blank lines at the end of a file.
                line = b"\n"
            if strip_cr and line.endswith(b"\r\n"):
                line = line[:-2] + b"\n"
            # They also drop the space at the start of an unchanged line.
            if line[:1] in (b"\n", b"\r", b"\t"):
                line = b" " + line
            sign, text = _SIGNS.get(line[:1]), line[1:]
            old_count, new_count = old_count - (sign != "+"), new_count - (sign != "-")
            if sign is None or min(old_count, new_count) < 0:
                raise self._error("does not fit the line counts of its hunk")
            if self._peek().startswith(b"\\"):
                self._take()
                text = text.removesuffix(b"\n")
            lines.append((sign, text))
        return lines

    def _stripped(self, name: bytes) -> str:
        path = self._path(name)
        stripped = path.partition("/")[2].lstrip("/")
        if not stripped:
            raise InvalidInputError(
                f"{path[:200]!r} has no first folder for `patch -p1` to strip. Write a/ and b/ before the names, as "
                "`git diff` does"
            )
        return stripped

    def _path(self, name: bytes) -> str:
        quoted = re.fullmatch(_QUOTED, name)
        try:
            raw = quoted[1].decode("unicode_escape").encode("latin-1") if quoted else name
            return unicodedata.normalize("NFC", raw.decode())
        except UnicodeError as error:
            raise InvalidInputError(f"the file name {name[:200]!r} is not UTF-8 text") from error

    def _peek(self, ahead: int = 0) -> bytes:
        position = self._position + ahead
        return self._lines[position] if position < len(self._lines) else b""

    def _take(self) -> bytes:
        line = self._peek()
        self._position += 1
        return line

    def _error(self, predicate: str) -> InvalidInputError:
        return InvalidInputError(f"its line {min(self._position, len(self._lines))} {predicate}")


def _without_time(name: bytes) -> bytes:
    """Return the file name of a `---` or `+++` line. One with spaces is in quotes, or is followed by a tab."""
    if quoted := re.match(_QUOTED, name):
        return quoted[0]
    return name.partition(b"\t" if b"\t" in name else b" ")[0].rstrip()

"""Applying patches to a source tree, with the results of GNU `patch -p1 --forward`.

Planning must see the patched tree, and no submitted name may become a real path, so that program cannot be run. This
accepts one thing more: a patch whose line endings are not those of its file.
"""

import io
import posixpath
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.sources.diffs import FileDiff, Hunk, parse_diff
from tffarm.sources.tree import SourceTree

MAX_FILE_BYTES = 16 << 20
"""The limit on a patch, and on each file that it changes."""
MAX_SECONDS = 20
"""The limit on a request's patches. In the worst case, placing a hunk takes its length times that of the file."""

_MAX_COMMIT_BYTES = 128 << 20
_MAX_FUZZ = 2
_MAX_PATH_CHARACTERS = 1024


class Patcher:
    """Applies the patches of one request to its tree, in turn."""

    def __init__(self, tree: SourceTree, seconds: float = MAX_SECONDS) -> None:
        self._tree = tree
        self._deadline = _Deadline(seconds, time.monotonic() + seconds)
        self._changes: dict[str, bytes | None] = {}
        """The new content of each path, or None to delete it. A commit renames and copies files as they were before."""
        self._changed_bytes = 0

    def apply(self, name: str, patch: bytes) -> None:
        """Apply a patch, or raise InvalidInputError and leave the tree in no defined state."""
        try:
            if len(patch) > MAX_FILE_BYTES:
                raise TooLargeError(f"it passes the limit of {MAX_FILE_BYTES:,} bytes")
            for commit in parse_diff(patch):
                for diff in commit:
                    self._deadline.check()
                    self._apply(diff)
                self._write_changes()
            self._tree.validate()
        except InvalidInputError as error:
            raise type(error)(f"The patch {name} does not apply: {str(error).removesuffix('.')}.") from error

    def _apply(self, diff: FileDiff) -> None:
        old, new = (self._real_path(path) if path else None for path in (diff.old_path, diff.new_path))
        named = [path for path in (old, new) if path]
        if self._changes.get(named[-1]) is not None or (not diff.move and self._changes.keys() & named):
            self._write_changes()
        present = list(filter(self._tree.has_file, named))
        if diff.move:
            source, target = named
        else:
            # `diff -u a/op.cc.orig b/op.cc` names two files and means one.
            source = target = min(present, key=lambda path: (path.count("/"), len(path)), default=named[-1])
        creates = old is None or (not diff.move and len(diff.hunks) == 1 and _fills_an_empty_file(diff.hunks[0]))
        if source not in present and not creates:
            raise InvalidInputError(f"the sources have no file {source}")
        content = self._read(source) if source in present else b""
        if old is None and content:
            raise InvalidInputError(f"it creates {target}, which exists already")
        content = _File(source, content, self._deadline).patched(diff.hunks)
        if new is None and content:
            raise InvalidInputError(f"it deletes {target}, which holds more than the patch says")
        self._changes[target] = content if new else None
        if diff.move == "rename":
            self._changes.setdefault(source, None)
        self._changed_bytes += len(content)
        if self._changed_bytes > _MAX_COMMIT_BYTES:
            raise TooLargeError(f"the files that one commit changes pass the limit of {_MAX_COMMIT_BYTES:,} bytes")

    def _real_path(self, path: str) -> str:
        if len(path) > _MAX_PATH_CHARACTERS or not path.isprintable():
            raise InvalidInputError(f"the name {path[:60]!r} is too long, or holds a control character")
        if path.startswith("/") or ".." in path.split("/"):
            raise InvalidInputError(f"{path} leads outside the sources")
        folder, name = posixpath.split(path)
        real = posixpath.join(self._tree.resolve(folder), name)
        if self._tree.resolve(real) != real:
            raise InvalidInputError(f"{path} is a symbolic link, and only files can be patched")
        return real

    def _read(self, path: str) -> bytes:
        if self._tree.size_of(path) > MAX_FILE_BYTES:
            raise TooLargeError(f"{path} passes the limit of {MAX_FILE_BYTES:,} bytes for a file that is patched")
        return self._tree.read(path)

    def _write_changes(self) -> None:
        for path, content in self._changes.items():
            if self._tree.has_file(path):
                self._tree.remove(path)
            if content is not None:
                self._tree.add_file(path, io.BytesIO(content), len(content))
        self._changes.clear()
        self._changed_bytes = 0


@dataclass(frozen=True)
class _Deadline:
    seconds: float
    moment: float

    def check(self) -> None:
        if time.monotonic() >= self.moment:
            raise TooLargeError(f"the request's patches were stopped at their limit of {self.seconds:g} seconds")


class _File:
    """One file, as its hunks are applied from top to bottom."""

    def __init__(self, path: str, content: bytes, deadline: _Deadline) -> None:
        self._path = path
        self._lines = io.BytesIO(content).readlines()
        self._compared = list(map(_with_lf, self._lines))
        self._deadline = deadline
        self._output: list[bytes] = []
        self._consumed = 0
        self._offset = 0
        """How far the last hunk was from where it said. The next one is looked for as far off."""

    def patched(self, hunks: Sequence[Hunk]) -> bytes:
        for number, hunk in enumerate(hunks, 1):
            start = self._place(hunk, number)
            self._offset = start - hunk.old_start
            self._splice(hunk, start)
        lines = [*self._output, *self._lines[self._consumed :]]
        return b"".join([*(line if line.endswith(b"\n") else line + b"\n" for line in lines[:-1]), *lines[-1:]])

    def _place(self, hunk: Hunk, number: int) -> int:
        """Return the index at which the hunk starts, ignoring as few of its outer lines of context as possible."""
        subject = f"hunk {number} of {self._path}, for line {hunk.old_start + 1},"
        for fuzz in range(min(_MAX_FUZZ, max(hunk.context)) + 1):
            start = self._find(hunk, fuzz)
            if start is not None:
                if start + hunk.context[0] < self._consumed:
                    raise InvalidInputError(f"{subject} comes before the end of the hunk above it")
                return start
            if number == 1 and hunk.reversed().old_lines and self._find(hunk.reversed(), fuzz) is not None:
                raise InvalidInputError(f"{subject} is applied already, or is reversed")
        raise InvalidInputError(f"{subject} matches no lines of that file")

    def _find(self, hunk: Hunk, fuzz: int) -> int | None:
        old, guess = list(map(_with_lf, hunk.old_lines)), hunk.old_start + self._offset
        if not old:
            return max(guess, 0)
        # A hunk with less context on one side was made at that end of its file, and belongs there.
        head, tail = (fuzz + side - max(hunk.context) for side in hunk.context)
        last = len(self._lines) - len(old) + max(tail, 0)
        starts: Iterator[int]
        if head < 0 and hunk.old_start == 0:
            starts = iter([0])
        elif tail < 0:
            starts = iter([last] if last >= self._consumed else [])
        else:
            starts = _nearest_first(guess, min(self._consumed, max(guess, 0)), last)
        head, tail = max(head, 0), max(tail, 0)
        wanted = old[head : len(old) - tail]
        for start in starts:
            self._deadline.check()
            if self._compared[start + head : start + head + len(wanted)] == wanted:
                return start
        return None

    def _splice(self, hunk: Hunk, start: int) -> None:
        """Write the file up to the hunk's last change. Unchanged lines come from the file: with fuzz, they differ."""
        old = hunk.old_lines
        found = self._lines[start : start + len(old)]
        ending = _ending(found or self._lines[:1])
        is_alike = ending == _ending(old or [text for _, text in hunk.lines])
        position = start
        for sign, text in hunk.lines:
            if sign != " ":
                self._output += self._lines[self._consumed : position]
                self._consumed = position + 1 if sign == "-" else position
            if sign != "+":
                position += 1
            elif ending is None or is_alike:
                self._output.append(text)
            else:
                self._output.append(_with_lf(text).replace(b"\n", ending))


def _nearest_first(guess: int, first: int, last: int) -> Iterator[int]:
    """Yield the numbers from `first` to `last` by their distance from the guess, and the later of two first."""
    guess = min(max(guess, first), last)
    for distance in range(max(last - guess, guess - first) + 1):
        nearby = (guess + distance, guess - distance) if distance else (guess,)
        yield from (start for start in nearby if first <= start <= last)


def _fills_an_empty_file(hunk: Hunk) -> bool:
    return hunk.old_start == 0 and not hunk.old_lines


def _with_lf(line: bytes) -> bytes:
    return line[:-2] + b"\n" if line.endswith(b"\r\n") else line


def _ending(lines: Sequence[bytes]) -> bytes | None:
    """Return the line ending that these lines share, or None if they have none or both."""
    endings = {b"\r\n" if line.endswith(b"\r\n") else b"\n" for line in lines if line.endswith(b"\n")}
    return endings.pop() if len(endings) == 1 else None

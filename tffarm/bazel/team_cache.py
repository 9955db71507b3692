"""The store behind Bazel's HTTP cache protocol. Developers' machines write it, so no build of the farm reads it."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from tffarm.bazel.file_cache import FileCache
from tffarm.bazel.wire import fields
from tffarm.errors import InvalidInputError, TooLargeError

TOOLCHAIN_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,99}$"
DIGEST_PATTERN = r"^[0-9a-f]{64}$"

Section = Literal["ac", "cas"]
"""The results of actions, by the action's digest; and their files, by content."""

_MAX_RESULT_BYTES = 16 << 20
_EMPTY = hashlib.sha256().hexdigest()

# Field numbers of ActionResult in Bazel's remote execution API, and of the digest in each kind of output.
_OUTPUTS = {2: 2, 3: 3}
_STREAMS = (6, 8)


@dataclass(frozen=True)
class Entry:
    toolchain: str
    section: Section
    digest: str

    @property
    def name(self) -> str:
        return f"{self.toolchain}/{self.section}/{self.digest[:2]}/{self.digest}"


class TeamCache:
    def __init__(self, data_dir: Path, limit: int) -> None:
        self._files = FileCache(data_dir / "bazel/team-cache/v1", limit)

    def open(self, entry: Entry) -> IO[bytes] | None:
        """A result whose files have been evicted is a miss: Bazel would take it, and fail later."""
        file = self._files.open(entry.name)
        if file and entry.section == "ac":
            needed = (Entry(entry.toolchain, "cas", digest) for digest in _digests_in(file.read()) if digest != _EMPTY)
            if not all(self._files.touch(output.name) for output in needed):
                file.close()
                return None
            file.seek(0)
        return file

    def put(self, entry: Entry, chunks: Iterable[bytes]) -> None:
        limit = min(self._files.limit, _MAX_RESULT_BYTES) if entry.section == "ac" else self._files.limit
        with self._files.writing(entry.name) as file:
            digest = hashlib.sha256()
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > limit:
                    raise TooLargeError(f"The entry passes the cache's limit of {limit:,} bytes.")
            if entry.section == "ac":
                file.seek(0)
                try:
                    list(_digests_in(file.read()))
                except ValueError as error:
                    raise InvalidInputError(f"The body is not one of Bazel's action results: {error}.") from error
            elif digest.hexdigest() != entry.digest:
                raise InvalidInputError(f"The body's SHA-256 is {digest.hexdigest()}, not the one in the address.")


def _digests_in(result: bytes) -> Iterator[str]:
    parts = fields(result)
    digests = [digest for number in _STREAMS for digest in parts[number]]
    digests += [digest for number, at in _OUTPUTS.items() for output in parts[number] for digest in fields(output)[at]]
    for digest in digests:
        for text in map(bytes.decode, fields(digest)[1]):
            if not re.fullmatch(DIGEST_PATTERN, text):
                raise ValueError("a digest in it is not a SHA-256")
            yield text

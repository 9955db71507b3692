"""Per-user records of the files that downloads wrote, which distinguish earlier outputs from the user's own files."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from platformdirs import user_state_path

from tffarm.disk.digests import digest_of


@dataclass(frozen=True, kw_only=True)
class OutputRecord:
    path: str
    fingerprint: str
    is_copy: bool
    """Whether the file is a bundled copy of an input library, rather than something that the build made."""


def fingerprint(path: Path) -> str:
    """Return what identifies the path's content: a file's SHA-256, or a link's target."""
    if path.is_symlink():
        return link_fingerprint(str(path.readlink()))
    return digest_of(path)


def link_fingerprint(target: str) -> str:
    return f"-> {target}"


class OutputRecords:
    """The records, with one small file for each path so that no lock is needed. A file with no record is the user's."""

    def __init__(self) -> None:
        self._root = user_state_path("tffarm") / "outputs"

    def find(self, path: Path) -> OutputRecord | None:
        """Return the record of this file or link, or None if it has none or has changed since it was written."""
        record = _read(self._file(path))
        with suppress(OSError):
            if record and (path.is_symlink() or path.is_file()) and record.fingerprint == fingerprint(path):
                return record
        return None

    def has_any_in(self, folder: Path) -> bool:
        return os.path.isdir(self._folder(folder))  # noqa: PTH112

    def add(self, path: Path, its_fingerprint: str, *, is_copy: bool) -> None:
        """Record a written file. Failure, as in a read-only home, is ignored, since the download itself succeeded."""
        file = self._file(path)
        record = OutputRecord(path=str(path.parent.resolve() / path.name), fingerprint=its_fingerprint, is_copy=is_copy)
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(asdict(record)), "ascii")
            self._forget_deleted(file.parent.parent)

    def _folder(self, folder: Path) -> Path:
        digest = _digest(os.path.realpath(folder))
        return self._root / digest[:2] / digest

    def _file(self, path: Path) -> Path:
        return self._folder(path.parent) / _digest(path.name)

    def _forget_deleted(self, shard: Path) -> None:
        for file in shard.glob("*/*"):
            record = _read(file)
            if record and not os.path.lexists(record.path):
                file.unlink(missing_ok=True)
                with suppress(OSError):
                    file.parent.rmdir()


def _digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


def _read(file: Path) -> OutputRecord | None:
    try:
        return OutputRecord(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None

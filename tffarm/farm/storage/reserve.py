"""Ballast files, which reserve disk space for the database and are deleted when something else fills the disk."""

import os
from contextlib import suppress
from pathlib import Path

from tffarm.disk.space import Disk

_FILES = 16
_LARGEST_FILE = 1 << 20
# A running service leaves some files for services that start later, and those leave some for `gc`.
_FILES_LEFT_WHILE_RUNNING = 8
_FILES_LEFT_AT_START = 2
_BYTES_TO_WORK_IN = 512 << 10


class Reserve:
    """The ballast in one folder, which processes may share.

    It is released one file at a time, since whatever filled the disk may also take the space that is freed.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files = [folder / f".reserve-{number:02}" for number in range(_FILES)]

    def balance(self, *, is_starting: bool = False) -> None:
        """Create ballast while the disk has plenty of space, and delete some when it has none."""
        disk = Disk.of(self.folder)
        size = min(_LARGEST_FILE, disk.total // 20 // _FILES)
        for file in self._files:
            if not file.exists() and Disk.of(self.folder).free > 2 * disk.margin + size:
                # Random bytes take up space even on a file system that compresses.
                with suppress(OSError):
                    file.write_bytes(os.urandom(size))
        spare = self._files[_FILES_LEFT_AT_START if is_starting else _FILES_LEFT_WHILE_RUNNING :]
        while Disk.of(self.folder).free < min(_BYTES_TO_WORK_IN, 2 * size) and _remove_one(spare):
            pass

    def release(self) -> bool:
        """Delete one ballast file, even one of those kept for `gc`. Return False if none is left."""
        return _remove_one(self._files)


def _remove_one(files: list[Path]) -> bool:
    for file in reversed(files):
        with suppress(OSError):
            file.unlink()
            return True
    return False

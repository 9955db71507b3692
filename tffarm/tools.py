"""The folder of things that are public and never change: TensorFlow releases, toolchains and what is made from them."""

import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

Progress = Callable[[str], None]
"""Told what slow work is going on. It may raise, to stop that work."""

MOUNT_POINT = PurePosixPath("/opt/tffarm")
"""Where every sandbox sees the folder, read-only."""

_LAYOUT = "v1"
_SECONDS_BETWEEN_REMINDERS = 2


class Tools:
    """Each entry is made once, whoever asks at the same time, and appears whole or not at all."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def path(self, name: str) -> Path:
        return self.root / _LAYOUT / name

    def path_in_sandbox(self, path: Path) -> PurePosixPath:
        return MOUNT_POINT / path.relative_to(self.root)

    def ensure(self, name: str, make: Callable[[Path], None], progress: Progress) -> Path:
        """Return the entry's folder. If it is missing, `make` first fills an empty one."""
        entry = self.path(name)
        if entry.exists():
            return entry
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(entry.with_name(f".{entry.name}.lock"))
        while not lock.is_locked:
            try:
                lock.acquire(timeout=_SECONDS_BETWEEN_REMINDERS)
            except Timeout:
                progress(f"Waiting for another build to prepare {name}")
        partial = entry.with_name(f".{entry.name}.partial")
        try:
            if not entry.exists():
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                make(partial)
                partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            lock.release()
        return entry

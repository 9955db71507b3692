"""A worker's scratch folder. It is locked while the worker lives, so another worker can tell when it has died."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Scratch:
    def __init__(self, root: Path, worker: str) -> None:
        root.mkdir(exist_ok=True)
        self._root = root
        self._lock = FileLock(root / f"{worker}.lock", thread_local=False)
        self._lock.acquire()
        self.path = root / worker
        self.path.mkdir()

    def touch_heartbeat(self) -> None:
        """Touch the file that the container's health check reads."""
        (self._root / "heartbeat").touch()

    def dead_workers(self) -> Iterator[str]:
        """Yield the name of each dead worker, and remove its folder once the caller has dealt with it."""
        for folder in self._root.iterdir():
            if folder.is_dir() and folder != self.path:
                lock = self._root / f"{folder.name}.lock"
                with suppress(Timeout), FileLock(lock, blocking=False):
                    yield folder.name
                    _remove(folder)
                    lock.unlink(missing_ok=True)

    def close(self) -> None:
        _remove(self.path)
        Path(self._lock.lock_file).unlink(missing_ok=True)
        self._lock.release()


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Bazel leaves folders that their owner may not write to.
        for path in folder.rglob("*"):
            with suppress(OSError):
                if not path.is_symlink() and path.is_dir():
                    path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)

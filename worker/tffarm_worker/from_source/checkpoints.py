"""Checkpoints of a long build: copies of Bazel's disk cache, from which a later attempt resumes."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from threading import Event, Thread

from tffarm.disk.atomic import Staged
from tffarm.errors import UnavailableError
from tffarm_worker.bazel.disk_cache import DISK_CACHE
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import AttemptOverError, BuildFailedError, WorkerLeavingError
from tffarm_worker.context.shell import Shell

_ENTRY = re.compile(r"^(?:ac|cas)/[0-9a-f]{2}/[0-9a-f]{64}$", re.MULTILINE)
_FILES_AT_ONCE = 200
_SECONDS_KEPT = 7 * 86_400


class Checkpoints:
    """One build's checkpoints. They are kept by the plan's key, so only a build of the same inputs reads them."""

    def __init__(self, context: BuildContext) -> None:
        self._context = context
        self._folder = context.settings.data_dir.resolve() / "bazel/checkpoints" / context.plan.key
        self._saved: set[str] = set()

    def restore(self, shell: Shell) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._folder.touch()
        for other in self._folder.parent.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - other.stat().st_mtime > _SECONDS_KEPT:
                    shutil.rmtree(other)
        self._saved = {str(path.relative_to(self._folder)) for path in self._folder.glob("*/*/*")}
        if self._saved:
            self._context.journal.progress(f"Resuming from {len(self._saved):,} files that an earlier attempt cached")
            shell.copy_into({f"{DISK_CACHE}/{name}": self._folder / name for name in self._saved})

    @contextmanager
    def saving(self, shell: Shell, bazel: Installation, every_seconds: float) -> Iterator[None]:
        done = Event()

        def save_now_and_then() -> None:
            # Whatever has stopped the sandbox is reported by the build itself.
            with suppress(AttemptOverError, BuildFailedError, UnavailableError, WorkerLeavingError):
                while not done.wait(every_seconds):
                    self._save(shell, bazel)

        thread = Thread(target=save_now_and_then, name="checkpoints", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        self._save(shell, bazel)

    def _save(self, shell: Shell, bazel: Installation) -> None:
        listing = bytearray()
        argv: list[str | PurePosixPath] = [
            "sh",
            "-c",
            '"$0" "$1" -type f -printf "%P\\n" 2> /dev/null',
            bazel.programs / "find",
            DISK_CACHE,
        ]
        shell.run(argv, stdout=listing.extend)
        # Files before the results that name them.
        new = sorted(set(_ENTRY.findall(listing.decode(errors="replace"))) - self._saved, reverse=True)
        arriving = self._context.scratch / "checkpoint"
        for start in range(0, len(new), _FILES_AT_ONCE):
            names = new[start : start + _FILES_AT_ONCE]
            shell.copy_out({f"{DISK_CACHE}/{name}": arriving / name for name in names})
            for name in names:
                Staged(arriving / name).commit(self._folder / name)
            self._saved.update(names)

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

"""Blobs as files: `v1/sha256/<first two digits>/<digest>`."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO
from uuid import uuid4

from tffarm.errors import UnavailableError
from tffarm.storage.blobs import Blob, MissingBlobError


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._blobs = root / "v1/sha256"
        self._partial = root / "v1/partial"
        self._partial.mkdir(parents=True, exist_ok=True)

    def put(self, chunks: Iterable[bytes]) -> Blob:
        partial = self._partial / uuid4().hex
        digest = hashlib.sha256()
        try:
            with partial.open("wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                blob = Blob(digest.hexdigest(), file.tell())
                file.flush()
                os.fsync(file.fileno())
            path = self._path(blob.sha256)
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(path)
            _sync_folder(path.parent)
        except OSError as error:
            raise UnavailableError(f"The blob store cannot be written: {error.strerror}.") from error
        finally:
            partial.unlink(missing_ok=True)
        return blob

    def open(self, sha256: str) -> IO[bytes]:
        return self.local_path(sha256).open("rb")

    def local_path(self, sha256: str) -> Path:
        path = self._path(sha256)
        if not path.exists():
            raise MissingBlobError(f"The blob store has lost {sha256}.")
        return path

    def _path(self, sha256: str) -> Path:
        return self._blobs / sha256[:2] / sha256


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
